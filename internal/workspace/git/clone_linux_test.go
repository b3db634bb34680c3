package git

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// cloneShell adds `forge NAME HASH`, which commits a tree with one file of any name, to rigShell.
const cloneShell = rigShell + `forge() {
	tree=$({ printf '100644 %s\0' "$1"; echo $2 | tr a-f A-F | basenc -d --base16; } | git hash-object -w -t tree --literally --stdin)
	git update-ref HEAD $(git commit-tree -p HEAD -m forged $tree)
}
`

// A cloneRig is a repository at ~/user, and one at ~/clone that borrows from it.
type cloneRig struct {
	*testing.T
	host host.Host
}

func newCloneRig(t *testing.T, user, clone string) cloneRig {
	t.Helper()
	t.Parallel()
	home := t.TempDir()
	r := cloneRig{t, host.Host{Home: home, RealHome: home, Environ: []string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}}}
	if err := os.WriteFile(filepath.Join(home, ".gitconfig"), []byte(rigConfig), 0o600); err != nil {
		t.Fatal(err)
	}
	r.sh("mkdir user; cd user; " + user + "git clone -q --shared . ../clone; cd ../clone; " + clone)
	return r
}

func (r cloneRig) sh(script string) string {
	r.Helper()
	cmd := exec.Command("sh", "-ec", cloneShell+script)
	cmd.Dir, cmd.Env = r.host.Home, r.host.Environ
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (r cloneRig) open() *Clone {
	r.Helper()
	home := r.host.Home
	c, err := OpenClone(r.Context(), CloneOptions{Host: r.host, Top: home + "/clone", GitDir: home + "/user/.git", Scratch: home + "/scratch"})
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(c.Close)
	return c
}

const countUserObjects = "git -C user cat-file --batch-all-objects --batch-check | wc -l"

func TestCloneLandsOnlyTheChosenHistory(t *testing.T) {
	const work = "save b; git switch -qc aside; save c; echo d >d; git stash -qu; "
	for name, c := range map[string]struct{ user, clone string }{
		"loose":  {oneFile, work},
		"packed": {oneFile, work + "git gc -q"},
		"sha256": {"git init -q --object-format=sha256; save a; ", work},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCloneRig(t, c.user, c.clone)
			clone := r.open()
			tip := clone.Tip("refs/heads/main")
			if err := clone.Land(tip); err != nil {
				t.Fatal(err)
			}
			// Each of the two commits has a tree and a file.
			if got := r.sh(countUserObjects + "; cd user; git fsck --no-dangling; git log --format=%s --all; git show " + tip + ":b"); got != "6\na\nb" {
				t.Errorf("the user has %q", got)
			}
		})
	}
}

func TestCloneLandsNothingOfAnUnsoundHistory(t *testing.T) {
	const (
		blob       = "$(git rev-parse HEAD:a)"
		badModules = `printf '[submodule "x"]\npath = x\nurl = -x\n' >m; git add m; git commit -qm m; `
	)
	for name, c := range map[string]struct {
		user, clone string
		lands       bool
	}{
		"a plain name":             {clone: "forge b " + blob, lands: true},
		"a file named .git":        {clone: "forge .git " + blob},
		"the same in a pack":       {clone: "forge .git " + blob + "; git repack -qdl"},
		"a missing file":           {clone: "forge b $(echo b | git hash-object --stdin)"},
		"a tree for a commit":      {clone: "save b; tree=$(git rev-parse HEAD:); echo $tree >.git/refs/heads/main"},
		"a bad .gitmodules":        {user: badModules, clone: "forge .gitmodules $(git rev-parse HEAD:m)"},
		"the same by another name": {user: badModules, clone: "forge modules $(git rev-parse HEAD:m)", lands: true},
		"a changed object": {clone: `save b; loose() { git rev-parse $1 | sed 's|..|.git/objects/&/|'; }
			cp -f $(loose HEAD:) $(loose HEAD:b)`},
		"another store": {clone: `git init -q ~/other; (cd ~/other; save private); echo ~/other/.git/objects >>.git/objects/info/alternates
			forge b $(git -C ~/other rev-parse HEAD:private)`},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCloneRig(t, oneFile+c.user, c.clone)
			before := r.sh(countUserObjects)
			clone := r.open()
			err := clone.Land(clone.Tip("refs/heads/main"))
			if after := r.sh(countUserObjects); (err == nil) != c.lands || (after != before) != c.lands {
				t.Errorf("%v, and the user's objects went from %s to %s", err, before, after)
			}
			if left := r.sh("find user/.git -name 'tmp_*'"); left != "" {
				t.Errorf("%s is left", left)
			}
		})
	}
}

// A clone can call any pack a promise, so only the user's own packs excuse a missing file.
func TestCloneLandsWithoutAFileOnlyIfTheUserWasPromisedIt(t *testing.T) {
	r := newCloneRig(t, `git init -q ../server; (cd ../server; git config uploadpack.allowFilter true; save a)
		git clone -q --filter=blob:none file://$HOME/server .; `,
		`(cd ../server; save b); git remote add server file://$HOME/server; git fetch -q --filter=blob:none server
		git update-ref HEAD $(git commit-tree -p server/main -m work server/main:)`)
	clone := r.open()
	tip := clone.Tip("HEAD")
	if err := clone.Land(tip); !errors.Is(err, errIncomplete) {
		t.Errorf("before the user's fetch: %v", err)
	}
	r.sh("git -C user fetch -q")
	if err := clone.Land(tip); err != nil {
		t.Errorf("after it: %v", err)
	}
}

func TestCloneIsComparedWithItsWorktree(t *testing.T) {
	for name, c := range map[string]struct{ clone, want string }{
		"clean":                   {"save b", ""},
		"edited at once":          {"save b; echo c >b", "M b"},
		"staged in a split index": {"git update-index --split-index; echo b >b; git add b", "A  b"},
		"excluded":                {"mkdir .git/info; echo b >.git/info/exclude; echo b >b", ""},
		"sparse":                  {"save out/b; git sparse-checkout set --sparse-index in", ""},
		"beyond the patterns":     {"save out/b; git sparse-checkout set --sparse-index in; mkdir out; echo c >out/b", "M out/b"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCloneRig(t, oneFile, c.clone)
			dir, err := r.open().CheckedWithIndex()
			if err != nil {
				t.Fatal(err)
			}
			if got := r.sh("git --git-dir='" + dir + "' --work-tree=clone status --porcelain"); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
