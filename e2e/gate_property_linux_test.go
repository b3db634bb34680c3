package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

var gateSeeds = flag.Int("gate-seeds", 1, "how many seeds TestRandomWorkOnBothSides tries")

// randomWork returns a script of random steps. Each version that it writes has a word of its own, which it prints once that is
// written. It removes nothing but by a move to a directory called old, so every word must be somewhere at the end.
func randomWork(random *rand.Rand, who string, zones ...string) string {
	var script strings.Builder
	script.WriteString("set +e -C; exec 2>/dev/null\n")
	for step := range 40 {
		zone, word := zones[random.IntN(len(zones))], fmt.Sprintf("%s-%d.", who, step)
		path := func() string { return zone + "/" + []string{"a", "b", "a/a", "a/b", "b/a", "b/a/a"}[random.IntN(6)] }
		at := path()
		aside := fmt.Sprintf("mkdir -p %s/old; mv -nT %s %[1]s/old/%[3]s; mkdir -p $(dirname %[2]s); ", zone, at, word)
		steps := []string{
			aside + "echo WORD >AT && echo WORD", aside + "mkdir AT && echo WORD >AT/a && echo WORD", aside + "ln -sT WORD AT && echo WORD", aside,
			"test -f AT -a ! -L AT && echo WORD >>AT && echo WORD", "mv -nT AT " + path(), "sleep 0.03",
			"git add -A; git commit -qm x >/dev/null", "git branch -f topic; git tag -f v >/dev/null",
		}
		if strings.HasPrefix(who, "sandbox") {
			steps = append(steps, "echo planted >|"+[]string{".mcp.json", "both/mise.toml", "data/.envrc", ".git/hooks/pre-push"}[random.IntN(4)])
		}
		script.WriteString(strings.NewReplacer("WORD", word, "AT", at).Replace(steps[random.IntN(len(steps))]) + "\n")
	}
	return script.String() + "echo finished"
}

// The gate's own property test is stricter and quicker. This one has the real supervisor, guest and overlay.
func TestRandomWorkOnBothSides(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	lab.Need(t, "git")
	const describe = `find both users sandboxes ! -name mise.toml -printf '%p %y %l\n' -type f -exec cat {} \; | sort; git for-each-ref; git ls-files -s`
	const sandboxesOwn = `find sandboxes -printf '%p %y\n' -type f -exec cat {} \; | sort`
	for seed := range uint64(*gateSeeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			l, random := lab.New(t), rand.New(rand.NewPCG(seed, 0))
			l.WriteFile(".gitignore", "data\nmise.toml\n.mcp.json\n")
			l.Sh("for zone in both users sandboxes data; do mkdir -p $zone/a; echo first >$zone/a/a; echo first >$zone/b; done").OK()
			if lab.WallHas(lab.Overlay) {
				l.Sh("truncate -s 65M data/large").OK() // so that data is lent
			}
			l.InitGit()
			before := l.Sh(sandboxesOwn).OK()
			var words []string
			for run := range 3 {
				l.Paddock("up").OK()
				user := l.Command("sh", "-c", randomWork(random, fmt.Sprint("user", run), "both", "users", "data")).Start()
				sandbox := l.Command("paddock", "exec", "--", "sh", "-c", randomWork(random, fmt.Sprint("sandbox", run), "both", "sandboxes", "data")+"; exec sleep 600").Start()
				sandbox.WaitFor("finished")
				if !lab.WallHas(lab.OutlastsKill) {
					l.Paddock("exec", "--", "true").OK() // all has crossed when a command ends
				}
				for _, pid := range processesNamed(l, "paddock-supervisor") {
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
				}
				words = append(words, strings.Fields(strings.ReplaceAll(user.Wait().Stdout+sandbox.Wait().Stdout, "finished", ""))...)
				awaitKilled(l)
			}
			inside := l.Paddock("run", "--", "sh", "-c", describe).OK()
			if outside := l.Sh(describe).OK(); outside != inside {
				t.Errorf("the user has\n%s\nand the sandbox\n%s", outside, inside)
			}
			// In a lent directory the sandbox can overwrite a version that it has not seen yet. That one is kept for undo.
			const texts = `find both users sandboxes data $(find ~ $PADDOCK_HOME -name cache -prune -o -name .cache -prune -o -name checkpoints -print) -size -1000 -printf '%l\n' -type f -exec cat {} +`
			all := l.Sh(texts).OK()
			for _, word := range words {
				if !strings.Contains(all, word) {
					t.Errorf("the version %s is lost", word)
				}
			}
			l.Sh("git fsck --no-dangling && ! grep -rI planted --exclude=large .").OK()

			usersOwn := strings.ReplaceAll(sandboxesOwn, "find sandboxes", "find users ! -type d")
			mine := l.Sh(usersOwn).OK()
			l.Sh("paddock undo -y $(paddock checkpoint --list | awk 'NR == 2 { print $1 }') && git fsck --no-dangling").OK()
			if got := l.Sh(sandboxesOwn + "; " + usersOwn).OK(); got != strings.TrimSpace(before+"\n"+mine) {
				t.Errorf("after the undo:\n%s\nwant:\n%s\n%s", got, before, mine)
			}
		})
	}
}
