package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

// fillDirectory gives a directory just too many names for a dependency or build directory that is copied.
func fillDirectory(l *lab.Lab, name string) {
	dir := l.Mkdir(name + "/many")
	l.AsUser(func() (err error) {
		// A link costs far less than a file, and pnpm makes them too. NTFS is slow with many links to one file.
		const linksPerFile = 20
		for i := 0; i <= 1000 && err == nil; i++ {
			path := fmt.Sprint(dir, "/", i)
			if i%linksPerFile == 0 {
				err = os.WriteFile(path, nil, 0o644)
			} else {
				err = os.Link(fmt.Sprint(dir, "/", i-i%linksPerFile), path)
			}
		}
		return err
	})
}

// largeProject returns a repository with one commit, and an ignored node_modules that is lent where there is an overlay.
func largeProject(t *testing.T) *lab.Lab {
	t.Helper()
	l := lab.New(t)
	l.WriteFile(".gitignore", "node_modules\n")
	l.WriteFile("file", "first\n")
	l.WriteFile("node_modules/left/index.js", "left\n")
	fillDirectory(l, "node_modules")
	l.InitGit()
	return l
}

// withAndWithoutOverlay runs a test in a largeProject, and on the native wall once more on a kernel with no overlayfs.
func withAndWithoutOverlay(t *testing.T, test func(*testing.T, *lab.Lab)) {
	t.Parallel()
	if lab.WallHas(lab.Overlay) {
		t.Run("with overlayfs", func(t *testing.T) {
			t.Parallel()
			test(t, largeProject(t))
		})
	}
	if !lab.WallHas(lab.Overlay) || lab.Wall() == "native" {
		t.Run("without overlayfs", func(t *testing.T) {
			t.Parallel()
			test(t, largeProjectWithNoOverlay(t))
		})
	}
}

// largeProjectWithNoOverlay takes overlayfs from a wall that has it.
func largeProjectWithNoOverlay(t *testing.T) *lab.Lab {
	t.Helper()
	if !lab.WallHas(lab.Overlay) {
		return largeProject(t)
	}
	lab.NeedWall(t, lab.HostProcesses, lab.HostPrograms) // an image is itself under an overlay
	l := largeProject(t)
	l.Refuse(lab.NoOverlay()...)
	return l
}

func TestLentDirectory(t *testing.T) {
	lab.Gate(t, lab.Overlay)
	t.Parallel()
	l := largeProject(t)
	l.WriteFile("node_modules/left/.env", "API_TOKEN=hidden-value\n")
	l.WriteFile("node_modules/right/index.js", "right\n")
	run := startLiveRun(t, l)
	run.sh(`grep -q "$PWD/node_modules .* overlay " /proc/self/mountinfo; not grep -r hidden-value node_modules
		cd node_modules; echo edited >>left/index.js; rm -r right; mkdir new; echo new >new/index.js; echo x >new/.npmrc`)
	awaitOnHost(l, "cd node_modules && grep edited left/index.js && test ! -e right -a -s new/index.js -a -s new/.npmrc")

	// The user saves a file that the sandbox has read, and one that it has written.
	run.sh("cat node_modules/many/1")
	shOnHost(l, `cd node_modules; for f in many/1 left/index.js; do echo saved >~/new; mv ~/new $f; done`).OK()
	run.sh(`cd node_modules; await 'grep -q saved many/1'; await 'grep -q saved left/index.js'`)

	// The sandbox has this one open until the gate has dealt with the save.
	run.shell.run("exec 3<node_modules/many/2")
	shOnHost(l, "echo saved >~/new; mv ~/new node_modules/many/2; touch first").OK()
	run.sh("await 'test -e first'; touch second")
	awaitOnHost(l, "test -e second")
	run.shell.run("exec 3<&-")
	run.sh("await 'grep -q saved node_modules/many/2'")

	shOnHost(l, "mv node_modules ~/old; mkdir -p node_modules/fresh; echo fresh >node_modules/fresh/index.js").OK()
	run.sh("await 'test -s node_modules/fresh/index.js'; gone node_modules/many; echo late >node_modules/late")
	run.end()
	wantLines(t, shOnHost(l, "ls node_modules; ls ~/old; cat ~/old/left/.env").OK(),
		"fresh", "late", "left", "many", "new", "API_TOKEN=hidden-value")
	wantInQuarantine(t, l, "")
}

func TestLentDirectoryIsMovedAndRemoved(t *testing.T) {
	lab.Gate(t, lab.Overlay)
	t.Parallel()
	l := largeProject(t)
	l.WriteFile(".gitignore", "node_modules\ndist\nold\n")
	l.WriteFile("dist/app.js", "built\n")
	fillDirectory(l, "dist")
	l.WriteFile("node_modules/left/.env", "API_TOKEN=hidden-value\n")
	shInside(l, ".", `mv dist old; test ! -e dist; grep -q built old/app.js; mkdir dist; echo rebuilt >dist/app.js
		rm -rf node_modules; test ! -e node_modules; mkdir node_modules; touch node_modules/fresh`).OK()
	// The secret stays, since the sandbox could not see what it was removing.
	wantLines(t, shOnHost(l, "cat old/app.js dist/*; ls old/many | wc -l; find node_modules -type f | sort | head").OK(),
		"built", "rebuilt", "1001", "node_modules/fresh", "node_modules/left/.env")

	l.Paddock("undo", "--yes").OK()
	const picture = "cat dist/app.js node_modules/left/index.js; ls dist/many | wc -l; ls node_modules; test ! -e old"
	wantLines(t, shOnHost(l, picture).OK(), "built", "left", "1001", "left", "many")
	wantLines(t, shInside(l, ".", picture).OK(), "built", "left", "1001", "left", "many")
}

func TestWithNoOverlayDependenciesAreTheSandboxsOwn(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := largeProjectWithNoOverlay(t)
	r := shInside(l, ".", "test ! -e node_modules/left; mkdir -p node_modules/own; echo own >node_modules/own/index.js; echo more >>file")
	r.OK()
	mentions(t, r.Stderr, "the sandbox has its own", "node_modules")
	next := "grep -q own node_modules/own/index.js"
	if lab.Wall() == "kubernetes" { // what stays behind ends with a pod
		next = "test ! -e node_modules/own"
	}
	r = shInside(l, ".", next+"; rm -rf node_modules")
	r.OK()
	wantLines(t, withoutProgress(r.Stderr), "")
	wantLines(t, shOnHost(l, "ls node_modules; cat file").OK(), "left", "many", "first", "more")
}
