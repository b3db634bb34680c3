package e2e

import (
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

func TestPlantsGoToQuarantine(t *testing.T) {
	lab.Gate(t)
	const plants = "mise.toml .pre-commit-config.yaml .cargo/config.toml .npmrc .envrc .env.local .vscode/tasks.json a/b/c/d/e/.claude/hooks/start"
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		r := shInside(l, ".", `for f in `+plants+` ordinary .cargo/notes; do mkdir -p $(dirname $f); echo planted >$f; done
			ln -s /etc/passwd out; ln -s file in
			mkdir -p vendor/x; echo planted >vendor/x/paddock.mod; mv vendor/x x`)
		r.OK()
		mentions(t, r.Stderr, "paddock restore mise.toml")
		wantInQuarantine(t, l, plants+" out x/paddock.mod")
		wantLines(t, shOnHost(l, "grep -rl planted . | sort; find . -type l").OK(), "./.cargo/notes", "./ordinary", "./in")
	})
}

func TestQuarantineLastsUntilRestored(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".vscode/settings.json", "mine\n")
	l.WriteFile(".vscode/launch.json", "mine\n")
	l.WriteFile("mise.toml", "mine\n")
	shInside(l, ".", "echo theirs | tee .vscode/settings.json mise.toml .mcp.json; rm .vscode/launch.json").OK()
	const show = "cat .vscode/* mise.toml; test ! -e .mcp.json || cat .mcp.json"
	wantLines(t, shOnHost(l, show).OK(), "mine", "mine", "mine")
	if r := shInside(l, ".", show); r.OK() != "theirs\ntheirs\ntheirs" || withoutProgress(r.Stderr) != "" {
		t.Errorf("a later run: %v", r)
	}
	mentions(t, l.Paddock("diff").OK(), "quarantine", ".vscode/settings.json", "-mine\n+theirs", ".vscode/launch.json", ".mcp.json")

	l.WriteFile("mise.toml", "mine again\n")
	wantRefusal(t, l.Paddock("restore", "mise.toml"), "is not the version")
	l.Paddock("restore", ".vscode").OK()
	wantRefusal(t, l.Paddock("restore", ".vscode"), "not in quarantine")
	wantLines(t, shOnHost(l, show).OK(), "theirs", "mine again")
	wantInQuarantine(t, l, ".mcp.json mise.toml")
}

func TestAgentsExitOffersTheQuarantine(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	lab.Need(t, "tmux")
	l := lab.New(t)
	flags := strings.Join(shareScriptedClaude(l), " ")
	l.Setenv("ANTHROPIC_API_KEY", agentKey) // Without one, a start on a terminal offers a login.
	term := l.Terminal()
	term.Type(`paddock claude ` + flags + ` -- -p 'echo wanted >.mcp.json; echo unwanted >mise.toml'`)
	for range 2 {
		var screen string
		l.Eventually("a question", func() bool {
			screen = strings.TrimSpace(term.Screen())
			return strings.HasSuffix(screen, "[y/N]")
		})
		if strings.HasSuffix(screen, "Land .mcp.json on your machine? [y/N]") {
			mentions(t, screen, "+wanted")
			term.Type("y")
			term.WaitFor("restored ")
		} else {
			mentions(t, screen, "+unwanted")
			term.Type("n")
			term.WaitFor("[y/N] n")
		}
	}
	term.WaitForPrompt()
	wantLines(t, shOnHost(l, "ls -A; cat .mcp.json").OK(), ".mcp.json", "wanted")
	wantInQuarantine(t, l, "mise.toml")
}

func TestSwitchToABranchWithOtherSettings(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		shOnHost(l, `mkdir .vscode; echo main >.vscode/settings.json; git add -A; git commit -qm settings
			git switch -qc topic; echo topic >.vscode/settings.json; git commit -qam topic
			git switch -q main; git commit -q --allow-empty -m later`).OK()
		shInside(l, ".", "git switch -q topic; echo more >>file; git commit -qam x; git rebase -q main").OK()
		// It is the user's own content, so it lands with no question.
		wantLines(t, shOnHost(l, "git status --short; git show HEAD:.vscode/settings.json; cat .vscode/settings.json; git log --format=%s").OK(),
			"topic", "topic", "x", "topic", "later", "settings", "First")
		wantInQuarantine(t, l, "")
	})
}

func TestMergeOfABranchThatAddsAProtectedFile(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		shOnHost(l, "git switch -qc topic; echo topic >.mcp.json; git add -A; git commit -qm topic; git switch -q main").OK()
		shInside(l, ".", "git merge -q topic; echo more >>file; git commit -qam x").OK()
		wantLines(t, shOnHost(l, "git status --short; git show HEAD:.mcp.json; cat .mcp.json").OK(), "topic", "topic")
		wantInQuarantine(t, l, "")
	})
}

func TestNoEverydayCommandRevertsACommitInQuarantine(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".vscode/settings.json", "mine\n")
	l.WriteFile("file", "")
	l.InitGit()
	shInside(l, ".", "echo theirs | tee .vscode/settings.json .mcp.json; git add -A; git commit -qm theirs").OK()
	const everyday = `echo a >>file; git commit -qam a; echo b >>file; git add -A; git commit -qm b
		echo c >>file; git stash -q; git stash pop -q; git add .; git commit -q --amend -m c
		git status --short; git show HEAD:.vscode/settings.json HEAD:.mcp.json; cat .vscode/settings.json`
	wantLines(t, shOnHost(l, everyday).OK(), "theirs", "theirs", "mine")
	// The commit is on the user's branch by now, and still does not count as theirs.
	wantLines(t, shInside(l, ".", "git switch -q --detach HEAD~3; git switch -q main; "+everyday).OK(), "theirs", "theirs", "theirs")
	wantLines(t, shOnHost(l, "test ! -e .mcp.json; "+everyday).OK(), "theirs", "theirs", "mine")

	// Once it is restored, git sees the file's changes again.
	wantLines(t, shOnHost(l, `paddock restore .vscode; paddock restore .mcp.json; git status --short
		echo edited >.mcp.json; git diff --name-only`).OK(), ".mcp.json")
}

func TestHostChangesDuringARun(t *testing.T) {
	lab.Gate(t)
	withAndWithoutOverlay(t, func(t *testing.T, l *lab.Lab) {
		shOnHost(l, `git clone -q . ~/remote; cd ~/remote; mkdir .vscode; echo pulled | tee .vscode/tasks.json .mcp.json
			git add -A; git commit -qm pulled`).OK()
		run := startLiveRun(t, l)
		shOnHost(l, `git pull -q ~/remote main; paddock init; echo mine >.envrc
			mkdir -p .husky/_; echo mine | tee .husky/_/pre-commit .git/hooks/pre-push; git config core.hooksPath .husky/_`).OK()
		run.sh(`await 'test -s .mcp.json -a -s paddock.mod -a -s .husky/_/pre-commit'; await 'git log -1 | grep -q pulled'; test ! -e .envrc`)
		lacks(t, run.end(), "quarantine")
		wantLines(t, shOnHost(l, `test -s paddock.mod; cat .vscode/tasks.json .mcp.json .envrc .husky/_/pre-commit .git/hooks/pre-push
			git config core.hooksPath`).OK(), "pulled", "pulled", "mine", "mine", "mine", ".husky/_")
		wantInQuarantine(t, l, "")
	})
}

func TestQuarantineOnAnotherFileSystem(t *testing.T) {
	lab.Gate(t)
	t.Parallel()
	l := lab.New(t)
	mountProjectDisk(l, "8m")
	shInside(l, ".", `mkdir d; echo text >d/file; ln -s /etc/passwd d/link; mv d .devcontainer; head -c 2000000 /dev/zero >.envrc`).OK()
	shOnHost(l, `test -z "$(find . ! -type d)"; paddock restore .devcontainer; paddock restore .envrc
		grep text .devcontainer/file; test -L .devcontainer/link -a $(wc -c <.envrc) = 2000000 -a $(ls -A | wc -l) = 2`).OK()
}
