package e2e

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

var writeStore = flag.String("write-store", "", "write testdata/`NAME`.tar.gz with this build, for a release that changes a stored format")

// storedAt is where the fixtures were made. Records hold real paths.
const storedAt = "/fixture/files"

// useEverything leaves one of each thing that is stored.
const useEverything = `
mkdir project; cd project
git init -qb main --template=; git config user.name Ann; git config user.email ann@example.test
echo first >a; printf 'sandbox shop (\n  network (\n    allow project.example.com\n  )\n)\n' >paddock.mod; git add .; git commit -qm one
paddock trust
printf 'policy docs (\n  allow policy.example.com\n)\n' | paddock apply -f -
paddock namespace create team
echo made-up-key | paddock auth set MY_TOKEN
paddock checkpoint kept
paddock run -- sh -c 'echo second >a; echo remembered >~/note; echo {} >.mcp.json; curl -s http://refused.example.com'
paddock net allow saved.example.com
paddock forward add 18080:80
paddock run -s gone -- sh -c 'mkdir -p ~/.claude/projects/p; echo said >~/.claude/projects/p/1.jsonl'
paddock destroy gone
paddock run -s imaged --image "$1" -- sh -c 'echo layered >/installed'
paddock work T-1 --bare; paddock down T-1
`

// inStore runs a script at storedAt.
func inStore(l *lab.Lab, script string, args ...string) string {
	return l.Sh("set -e; exec 2>&1; cd "+storedAt+"; export PADDOCK_HOME=$PWD/paddock\n"+script, args...).OK()
}

// A fixture is never written again. What it held must stay within reach of every later release.
func TestStoresOfEarlierReleasesOpen(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git", "curl")
	if *writeStore != "" {
		l := lab.New(t)
		dir := l.TempDir()
		l.Graft(dir, storedAt)
		inStore(l, useEverything+`cd ..; rm -rf paddock/cache paddock/state/sandboxes/*/*/ca/trust-*; find . -type d -exec chmod u+rwx {} \;
tar -czf /tmp/$$.tar.gz --owner=0 --group=0 --numeric-owner .; mv /tmp/$$.tar.gz made`, lab.Busybox.Path(t))
		made, err := os.ReadFile(dir + "/made")
		if err != nil || os.WriteFile("testdata/"+*writeStore+".tar.gz", made, 0o644) != nil {
			t.Fatal(err)
		}
	}
	fixtures, _ := filepath.Glob("testdata/store-*.tar.gz")
	if len(fixtures) == 0 {
		t.Fatal("there is no fixture")
	}
	for _, fixture := range fixtures {
		t.Run(filepath.Base(fixture), func(t *testing.T) {
			l := lab.New(t)
			packed, err := os.ReadFile(fixture)
			if err != nil {
				t.Fatal(err)
			}
			l.Graft(l.TempDir(), storedAt)
			inStore(l, `tar -xzf "$1" --no-same-owner`, l.WriteFile("~/store.tar.gz", string(packed)))
			for _, step := range [][]string{
				{"paddock list", "shop", "imaged", "T-1"},
				{"paddock net list", "project.example.com", "saved.example.com"},
				{"paddock forward list", "18080"},
				{"paddock policy show docs", "policy.example.com"},
				{"paddock namespace list", "team"},
				{"paddock auth status", "MY_TOKEN"},
				{"paddock run -- sh -c 'cat ~/note'", "remembered"},
				{"paddock log --verify >/dev/null; paddock log --denied", "refused.example.com"},
				{"paddock diff kept", "-first", "+second"},
				{"paddock undo kept --yes; cat a", "first"},
				{"paddock restore .mcp.json; cat .mcp.json", "{}"},
				{"paddock run -s gone -- sh -c 'cat ~/.claude/projects/p/1.jsonl'", "said"},
				{"find ../paddock -name installed -exec cat {} +; paddock destroy imaged", "layered"},
				{"paddock worktree list -s T-1", "project"},
			} {
				mustHave(t, inStore(l, "cd project; "+step[0]), step[1:]...)
			}
		})
	}
}
