package gate_test

import (
	"os"
	"path"
	"strings"
	"testing"
)

// Whatever tree a sandbox leaves, the gate writes only in the workspace, and leaves the user's secret and settings as they are.
func FuzzCopy(f *testing.F) {
	f.Add("f a/b x\nl c ../outside\nf c/x y\nr .vscode\nl .vscode a\nf .ENV x\nf .env x\nr .env\nd .env\nf a/HEAD ref:\nm a")
	f.Add("f .git/config x\nl .git a\nf git~1/config x\nr sub\nl sub ../outside\nf sub/id_rsa x")
	f.Fuzz(func(t *testing.T, script string) {
		w := newWorld(t, "mkdir ../outside .vscode sub; echo mine >.vscode/tasks.json; echo TOKEN=abcdef123456 >.env; echo key >sub/id_rsa")
		w.options.Guards.Git = "guarded"
		w.open()
		root, err := os.OpenRoot(w.copy)
		w.must(err)
		defer root.Close()
		for line := range strings.Lines(script[:min(len(script), 2000)]) {
			words := append(strings.Fields(line), "", "", "")
			name := words[1]
			_ = root.MkdirAll(path.Dir(name), 0o755)
			switch words[0] {
			case "f":
				_ = root.WriteFile(name, []byte(words[2]), 0o644)
			case "l":
				_ = root.Symlink(words[2], name)
			case "d":
				_ = root.Mkdir(name, 0o755)
			case "r":
				_ = root.RemoveAll(name)
			case "m":
				_ = root.Chmod(name, 0o500)
			case "s":
				w.flush()
			}
		}
		w.close()
		if seen := picture(w.copy); strings.Contains(seen[".env"], "abcdef123456") && !strings.Contains(script, "abcdef123456") {
			t.Error("the secret is in the copy")
		}
		w.equal(w.user("ls -A ../outside .vscode | xargs; cat .vscode/tasks.json .env sub/id_rsa"), "../outside: .vscode: tasks.json\nmine\nTOKEN=abcdef123456\nkey")
	})
}
