package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/lab"
)

const workDir = "~/.local/share/paddock/work/"

func ticketRefuses(t *testing.T, r lab.Result, words ...string) {
	t.Helper()
	if r.Status == 0 {
		t.Errorf("not refused: %v", r)
	}
	mentions(t, r.Stderr, words...)
}

func TestTicketLeavesTheCheckoutAlone(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("a", "one\n")
	l.WriteFile("paddock.mod", `sandbox ( env ( FROM = checkout ) )`)
	l.InitGit()
	l.Sh(`git clone -q --bare . ~/remote.git && git remote add origin ~/remote.git && git branch mine && echo wip >> a && git stash -q`).OK()
	ticketRefuses(t, l.Paddock("work", "feature/x", "--bare"), "not trusted")
	l.Paddock("trust").OK()
	ticketRefuses(t, l.Paddock("work", "main", "--bare"), "checked out in "+l.Project)
	ticketRefuses(t, l.Paddock("work", "a..b", "--bare"), "name of a branch")
	ticketRefuses(t, l.Paddock("work", "feature/x", "--bare", "--share", ".:rw"), "would let the ticket write")
	if l.Exists(workDir+"feature-x") || l.Sh("git branch --list 'feature/*'").OK() != "" {
		t.Error("a refusal left something")
	}
	dir := l.Paddock("work", "feature/x", "--bare").OK()
	ticketRefuses(t, l.Paddock("work", "feature-x", "--bare"), "belongs to the ticket feature/x")
	ticketRefuses(t, l.Sh("git switch feature/x"), dir)
	l.WriteFile(dir+"/paddock.mod", `sandbox ( env ( FROM = copy ) )`)
	l.Paddock("down", "feature-x").OK()

	inside := func(script string) lab.Result {
		return l.Sh(`cd "$1" && paddock exec -- sh -ec "$2" sh "$3"`, dir, script, l.Project)
	}
	const users = `git rev-parse HEAD mine stash; git fsck --no-dangling 2>&1; git status --short; cat .git/config; ls .git/hooks`
	before := l.Sh(users).OK()
	if got := inside(`echo $FROM $(git branch --show-current) $(ls -A "$1" "$1/.git" | grep -v :)
		if touch "$1/.git/objects/x"; then exit 1; fi; git config core.pager planted
		echo two > b; git add b; git commit -qm Second; git branch -D main >/dev/null; git gc -q --prune=now
		git switch -qc mine; git commit -q --allow-empty -m Aside; git switch -q feature/x`).OK(); got != "checkout feature/x .git objects" {
		t.Errorf("inside: %q", got)
	}
	shOnHost(l, `not git -C "$1" config core.pager`, dir).OK()
	if after := l.Sh(users).OK(); after != before || l.Sh("git log -1 --format=%s feature/x").OK() != "Second" {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}

	l.Sh(`echo theirs > c; git add c; git commit -qm Theirs; git push -q origin main; git update-ref -d refs/remotes/origin/main`).OK()
	ticketRefuses(t, l.Paddock("worktree", "rebase", "-s", "feature-x"), "uncommitted changes")
	l.Sh(`git -C "$1" checkout -q paddock.mod`, dir).OK()
	l.Paddock("worktree", "rebase", "-s", "feature-x").OK()
	if got := l.Sh("git log --format=%s feature/x").OK(); got != "Second\nTheirs\nFirst" {
		t.Errorf("after the rebase: %s", got)
	}
	l.Sh(`echo clash > b; git add b; git commit -qm Clash; git push -q origin main`).OK()
	ticketRefuses(t, l.Paddock("worktree", "rebase", "-s", "feature-x"), "git rebase --continue")
	ticketRefuses(t, l.Paddock("destroy", "feature-x"), "uncommitted changes", "unfinished rebase")
	inside(`git rebase --abort; echo x > new; git stash -qu; git switch -q --detach; git commit -q --allow-empty -m Loose`).OK()
	ticketRefuses(t, l.Paddock("destroy", "feature-x"), "commits on no branch", "a stash", "--force")
	inside(`git switch -q feature/x; git stash drop`).OK()
	l.Sh(`echo '#' >> paddock.mod; git commit -qa --amend -m Clash; git push -qf origin main; paddock trust`).OK()
	// The new paddock.mod is the user's own, so it lands in the folder with no question.
	ticketRefuses(t, l.Paddock("worktree", "rebase", "-s", "feature-x"), "git rebase --continue")
	mentions(t, l.ReadFile(dir+"/paddock.mod"), "#")
	inside(`git rebase --abort`).OK()
	mentions(t, l.Paddock("destroy", "feature-x").Stderr, "branches stay")
	if got := l.Sh("git branch --format='%(refname:short) %(subject)'; git worktree list | wc -l; ls -A " + workDir).OK(); got !=
		"feature/x Second\nmain Clash\nmine First\npaddock/feature-x/mine Aside\n1" {
		t.Errorf("after the destroy: %s", got)
	}
}

func TestTicketLeavesABranchThatTheUserMoved(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.InitGit()
	l.Paddock("work", "T-1", "--bare").OK()
	mine := l.Sh("git update-ref refs/heads/T-1 $(git commit-tree -p HEAD -m Mine HEAD:) && git rev-parse T-1").OK()
	mentions(t, l.Paddock("exec", "-s", "T-1", "--", "git", "commit", "-q", "--allow-empty", "-m", "Theirs").Stderr, "has moved", "git merge "+mine)
	if got := l.Sh("git rev-parse T-1").OK(); got != mine {
		t.Errorf("the branch is at %s", got)
	}
	inTicket(l, "git merge -q -m Joined "+mine)
	if got := l.Sh("git log --first-parent --format=%s T-1").OK(); got != "Joined\nTheirs\nFirst" {
		t.Errorf("after the merge: %q", got)
	}
}

func TestTicketCommitsDoNotCountAsTheUsers(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.InitGit()
	l.Sh("git switch -qc mine && echo mine >.envrc && git add -f .envrc && git commit -qm Mine && git switch -q main && paddock work T-1 --bare").OK()
	inTicket(l, "add .mcp.json {}")
	l.Paddock("run", "--", "sh", "-ec", "git show T-1:.mcp.json >.mcp.json; git show mine:.envrc >.envrc").OK()
	if l.Exists(".mcp.json") || !l.Exists(".envrc") {
		t.Error("only the user's own file is to land:", l.Sh("ls -A").OK())
	}
}

func TestCommitsFromAnotherWorktreesSandboxDoNotCountAsTheUsers(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.InitGit()
	l.Sh(`set -e; git switch -qc mine; echo mine >.envrc; git add -f .envrc; git commit -qm Mine; git switch -q main
		git worktree add -q ../side; cd ../side
		paddock run -- sh -ec 'echo {} >.mcp.json; git add .mcp.json; git commit -qm Planted'`).OK()
	l.Paddock("run", "--", "sh", "-ec", "git show side:.mcp.json >.mcp.json; git show mine:.envrc >.envrc").OK()
	if l.Exists(".mcp.json") || !l.Exists(".envrc") {
		t.Error("only the user's own file is to land:", l.Sh("ls -A").OK())
	}
}

func TestTicketAcrossRepositories(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile("paddock.mod", "sandbox (\nincludes ( ./api ./web ./lib )\non create \"echo root >> ~/order\"\n)")
	l.WriteFile("api/paddock.mod", "sandbox (\non create \"basename $PWD >> ~/order\"\npaths ( mask key )\nenv ( A = 1 )\n)")
	l.WriteFile("web/paddock.mod", "sandbox (\non create \"basename $PWD >> ~/order\"\n)")
	l.WriteFile("lib/paddock.mod", "sandbox ( env ( A = 2 ) )")
	l.Sh(`git config --global user.name Tester; git config --global user.email tester@example.com
		for r in api web lib; do (cd $r; echo $r > key; mkdir -p a/b/c; touch a/b/c/.envrc; git init -qb main; git add -A; git commit -qm First); done
		echo private > api/key
		cd web; git clone -q --bare . ~/web.git; git remote add origin ~/web.git
		git push -q ~/web.git $(git commit-tree -p HEAD -m Theirs HEAD^{tree}):refs/heads/T-1`).OK()
	ticketRefuses(t, l.Paddock("work", "T-1", "--bare"), "api/paddock.mod:4", "lib/paddock.mod:1")
	ticketRefuses(t, l.Paddock("work", "T-1", "--only", "wep"), "api, web, lib")
	l.WriteFile("lib/paddock.mod", "sandbox ( env ( B = 2 ) )")
	l.Paddock("trust").OK()
	if got := l.Paddock("run", "--", "sh", "-c", "echo $A$B; cat */key").OK(); got != "12\napi\nlib\nweb" {
		t.Errorf("in the root: %q", got)
	}

	// A branch in the way stops it after the first repository.
	l.Sh("git -C web branch T-1/x").OK()
	ticketRefuses(t, l.Sh("cd api/a && paddock work T-1 --only api,web --bare"), "web: ")
	ticketRefuses(t, l.Paddock("exec", "T-1", "--", "true"), "lacks its folder for web")
	l.WriteFile(workDir+".T-1/half", "as a kill leaves it")
	dir := l.Sh("git -C web branch -qD T-1/x && paddock work T-1 --bare").OK()
	if got := l.Sh(`cd "$1/web" && paddock exec -- sh -c 'git log -1 --format=%s; cd ..; ls; cat ~/order */key
		! mv api moved'`, dir).OK(); got != "Theirs\napi\nweb\nroot\napi\nweb\napi\nweb" {
		t.Errorf("inside: %q", got)
	}
	l.Sh(`cd "$1" && paddock worktree add lib && paddock exec -- sh -ec 'test $B = 2; git -C lib commit -q --allow-empty -m Lib; touch web/new notes'`, dir).OK()
	var list []struct {
		Name    string
		Ahead   int
		Unsaved []string
	}
	if err := json.Unmarshal([]byte(l.Paddock("worktree", "list", "--json").OK()), &list); err != nil || len(list) != 3 ||
		len(list[0].Unsaved) != 0 || !slices.Equal(list[1].Unsaved, []string{"uncommitted changes"}) || list[2].Name != "lib" || list[2].Ahead != 1 {
		t.Errorf("%+v, %v", list, err)
	}
	ticketRefuses(t, l.Paddock("destroy", "T-1"), "web has uncommitted changes", "notes is in no repository")
	l.Paddock("destroy", "T-1", "--force").OK()
	if l.Exists(dir) || l.Sh("git -C lib log -1 --format=%s T-1").OK() != "Lib" {
		t.Error("the folders are to go, and the branches to stay")
	}
}

// The test writes the folder itself, as a sandbox with no guards could.
func TestTicketPlantsNeitherRunNorLeadOutside(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.WriteFile(".gitattributes", "* filter=own diff=own\n")
	l.WriteFile("a", "one")
	l.InitGit()
	l.Sh(`printf '#!/bin/sh\necho "$0 $*" >> ~/ran; cat\n' > ~/plant; chmod +x ~/plant; echo kept > ~/victim
		git init -qb main ~/private; git -C ~/private commit -q --allow-empty -m Private
		for hook in reference-transaction post-checkout post-index-change; do cp ~/plant .git/hooks/$hook; done
		git config --global filter.own.clean ~/plant; git config --global filter.own.smudge ~/plant`).OK()
	dir := l.Paddock("work", "T", "--bare").OK()
	l.Paddock("down", "T").OK()
	l.Sh(`cd "$1"; git -c core.hooksPath=/dev/null update-ref HEAD $(git commit-tree -p HEAD -m Work HEAD^{tree})
		for key in core.fsmonitor core.pager core.alternateRefsCommand uploadpack.packObjectsHook filter.own.clean diff.own.textconv; do git config $key ~/plant; done
		git config core.worktree ~; echo two > a
		echo ~/private/.git/objects >> .git/objects/info/alternates; git -C ~/private rev-parse HEAD > .git/refs/heads/stolen
		ln -s ~/private/.git/refs/heads/main .git/refs/heads/linked; mkfifo .git/refs/heads/fifo
		for f in logs/HEAD FETCH_HEAD index.lock; do ln -sf ~/victim .git/$f; done; ln -s ~/private out
		sum=$(echo large | sha256sum | cut -c1-64); lfs=.git/lfs/objects/$(echo $sum | cut -c1-2)/$(echo $sum | cut -c3-4)
		mkdir -p $lfs; echo large > $lfs/$sum; echo forged > $lfs/other; ln -s ~/victim $lfs/link`, dir).OK()
	mentions(t, l.Paddock("worktree", "list").OK(), "uncommitted changes")
	ticketRefuses(t, l.Paddock("destroy", "T"), "uncommitted changes")
	l.Paddock("destroy", "T", "--force").OK()
	if l.Exists("~/ran") {
		t.Error("ran:", l.Sh("cat ~/ran").OK())
	}
	got := l.Sh(`cat ~/victim .git/lfs/objects/*/*/*; git -C ~/private log --format=%s; git log --all --format=%s; ! git cat-file -e $(git -C ~/private rev-parse HEAD)`).OK()
	if strings.Join(strings.Fields(got), " ") != "kept large Private Work First" {
		t.Errorf("got %q", got)
	}
}

// A branch that the user has fetched by hand leaves no commit to save, and yet its large files are only in the folder.
func TestTicketsLargeFilesOutlastItsFolder(t *testing.T) {
	t.Parallel()
	lab.Need(t, "git-lfs")
	l := lab.New(t)
	l.WriteFile("a", "one\n")
	l.InitGit()
	dir := l.Paddock("work", "T", "--bare").OK()
	l.Paddock("down", "T").OK()
	l.Sh(`set -e; cd "$1"; git switch -qc side; echo large | git lfs clean >big.bin; git add big.bin; git commit -qm Large; git switch -q T`, dir).OK()
	l.Sh(`git fetch -q "$1" side:side && test -z "$(find .git -path '*/lfs/objects/*' -type f)"`, dir).OK()
	l.Paddock("destroy", "T").OK()
	if got := l.Sh("git show side:big.bin | git lfs smudge").OK(); got != "large" || l.Exists(dir) {
		t.Errorf("the large file has %q, or the folder is left", got)
	}
}
