package gate_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/workspace/gate"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

const listFiles = "find . -name .git -prune -o ! -type d -print | sort | xargs"

func (w *world) quarantined() string {
	items, err := quarantine.In(w.options.Box.Dir).List()
	w.must(err)
	var names []string
	for _, item := range quarantine.Newest(items) {
		names = append(names, item.Name())
	}
	return strings.Join(names, " ")
}

// Each case has a change that must not land, and a twin beside it that must.
func TestVerdicts(t *testing.T) {
	const evil, harmless = `printf '[core]\nfsmonitor = x\n'`, `printf '[core]\nbare = true\n'`
	const head = "echo 'ref: refs/heads/main'"
	for name, c := range map[string]struct{ before, first, then, landed, refused string }{
		"protected name":    {"", "mkdir -p a/.claude; echo >a/.claude/settings.json; echo >a/.claude/notes", "", "./a/.claude/notes", "a/.claude/settings.json"},
		"another spelling":  {"", "echo >.MCP.JSON; echo >mcp.json", "", "./mcp.json", ".MCP.JSON"},
		"spelling of .git":  {"", "mkdir .GIT .gitx; echo >.GIT/config; echo >.gitx/config", "", "./.gitx/config", ".GIT/config"},
		"removal":           {"echo >.envrc.d; echo >mise.toml; echo >plain", "rm mise.toml plain", "", "./.envrc.d ./mise.toml", "mise.toml"},
		"dependencies":      {"", "mkdir -p node_modules/x; echo >node_modules/x/mise.toml; echo >mise.toml", "", "./node_modules/x/mise.toml", "mise.toml"},
		"link out":          {"", "mkdir d; ln -s ../.. d/out; ln -s .. d/in", "", "./d/in", "d/out"},
		"link up later":     {"", "ln -s d/../x up; ln -s d/x down", "", "./down", "up"},
		"through own link":  {"ln -s /etc mine", "ln -s mine/passwd via; ln -s other plain", "", "./mine ./plain", "via"},
		"link to a secret":  {"", "ln -s .env leak; ln -s env fine", "", "./fine", "leak"},
		"via dependencies":  {"", "ln -s vendor/x via; ln -s lib/x fine", "mkdir vendor; ln -s /tmp vendor/x", "./fine ./vendor/x", "via"},
		"link on the way":   {"mkdir v1; ln -s v1 now; ln -s v1 other; ln -s now/m .mcp.json", "ln -sfn v2 now; rm other", "", "./.mcp.json ./now", "now"},
		"hard links":        {"echo >a; ln a b; ln a c", "rm a b", "", "./c", ""},
		"closed directory":  {"mkdir d; echo >conf; ln -s ../conf d/mise.toml", "chmod 0 d", "echo x >conf; echo >new", "./conf ./d/mise.toml ./new", "conf"},
		"link as directory": {"", "ln -s x .claude; ln -s x claude", "", "./claude", ".claude"},
		"target of a link":  {"echo >conf; ln -s conf mise.toml; echo >other", "echo x >conf; rm other", "", "./conf ./mise.toml", "conf"},
		"config, then HEAD": {"", "mkdir a b; " + evil + " >a/config; " + harmless + " >b/config", head + " | tee a/HEAD >b/HEAD", "./a/config ./b/HEAD ./b/config", "a/HEAD"},
		"HEAD, then config": {"", "mkdir a b; " + head + " | tee a/HEAD >b/HEAD", evil + " >a/config; " + harmless + " >b/config", "./a/HEAD ./b/HEAD ./b/config", "a/config"},
		"provenance":        {"mkdir a; " + head + " >a/HEAD", "echo >a/paddock-provenance; echo >a/other", "", "./a/HEAD ./a/other", "a/paddock-provenance"},
		"over a secret":     {"echo key >id_rsa", "echo mine >id_rsa; echo mine >id_ed25519", "", "./id_ed25519 ./id_rsa", "id_rsa"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, c.before)
			w.run(c.first)
			w.run(c.then)
			w.equal(w.user(listFiles), c.landed)
			w.equal(w.quarantined(), c.refused)
		})
	}
}

func TestSecretsFollowTheFlagsOfEachRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mkdir -p a/b data; echo key >a/b/id_rsa; echo rows >data/x; echo text >conf; ln -s conf .envrc; echo text >plain")
	w.equal(w.run(listFiles+"; echo own >own.pem"), "./.envrc ./data/x ./plain")
	w.options.Guards.Expose, w.options.Guards.Mask = []string{"./a/b/id_rsa"}, []string{"./data"}
	w.equal(w.run(listFiles+"; ls -d data 2>/dev/null || true; echo more >>a/b/id_rsa"), "./.envrc ./a/b/id_rsa ./own.pem ./plain")
	w.options.Guards.Expose, w.options.Guards.Mask = nil, nil
	w.equal(w.run(listFiles), "./.envrc ./data/x ./own.pem ./plain")
	w.run("rm -rf ./* .envrc")
	w.equal(w.user(listFiles+"; cat a/b/id_rsa"), "./.envrc ./a/b/id_rsa ./conf\nkey\nmore")
}

func TestConflicts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "for f in both same theirs mine; do echo first >$f; done; mkdir dir; echo first >dir/f")
	w.open()
	w.user("echo user >both; echo alike >same; rm theirs; echo user >mine; echo user >dir/new; echo user >kind")
	w.inside("echo sandbox >both; echo alike >same; echo sandbox >theirs; rm -r mine dir; mkdir kind; echo sandbox >kind/f")
	w.flush()
	const show = "grep -r . . | sed 's/sync-....../sync-ID/' | sort | xargs"
	const want = "./both.paddock-sync-ID:sandbox ./both:user ./dir/new:user ./kind.paddock-sync-ID/f:sandbox ./kind:user ./mine:user ./same:alike ./theirs:sandbox"
	w.equal(w.user(show), want)
	w.equal(w.inside(show), want)
}

func TestModesTimesAndOddFilesCross(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "mkdir -p ro/in; echo x >ro/in/f; chmod 555 ro/in ro; mkfifo pipe")
	w.run(`mkdir -p shut/in empty; echo x >shut/in/f; chmod 0 shut/in/f; chmod 400 shut/in shut; chmod u+w ro/in; echo y >ro/in/g; chmod u-w ro/in
		echo x >tool; chmod 4751 tool; touch -t 200102030405 tool; truncate -s 64G holes; echo end >>holes; mkfifo own-pipe; echo x >"$(printf 'not\377utf8')"`)
	w.equal(w.user("stat -c '%a %n' shut shut/in/f ro/in ro/in/g tool empty | xargs; date -r tool +%Y; ls -d *pipe; tail -c4 holes; cat not*"),
		"500 shut 0 shut/in/f 555 ro/in 644 ro/in/g 751 tool 755 empty\n2001\npipe\nend\nx")
	w.undo()
	w.equal(w.user("find . | sort | xargs"), ". ./pipe ./ro ./ro/in ./ro/in/f")
}

func TestWriteThroughAnotherNameLands(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >a")
	w.open()
	w.inside("mkdir d; ln a d/b")
	w.flush()
	w.inside("echo second >d/b")
	w.flush()
	w.equal(w.user("cat a d/b; stat -c %h a"), "second\nsecond\n1")
}

func TestFileLandsWhileItGrows(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.open()
	w.gate.Start(nil, nil)
	log, err := os.Create(w.copy + "/log")
	w.must(err)
	defer log.Close()
	_, err = log.WriteString("line")
	w.must(err)
	w.eventually("the open file has landed", func() bool { return picture(w.root)["log"] == "-rw-r--r-- line" })
}

func TestUndoLeavesWhatTheUserChanged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "for f in a b c; do echo first >$f; done")
	w.run("for f in a b c; do echo sandbox >>$f; done; mkdir new; echo sandbox >new/f")
	w.user("echo user >>b; echo user >>c; echo user >new/mine")
	w.run("echo again >>c")
	var left []string
	for _, item := range w.undo().Left {
		left = append(left, item.Path)
	}
	w.equal(strings.Join(left, " "), "b c new")
	w.equal(w.user("cat a b c | xargs; ls new"), "first first sandbox user first sandbox user\nmine")
}

func TestReviewHoldsAcrossRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >a; echo first >gone; mkdir d; echo first >d/f")
	w.options.Review = true
	w.run("echo held >a; rm -r gone d; mkdir n; echo held >n/f; echo held >d")
	w.options.Review = false
	w.user("echo user >b")
	w.equal(w.run("cat a b; echo held >later"), "held\nuser")
	w.equal(w.user(listFiles), "./a ./b ./d/f ./gone")
	held, err := gate.ListHeld(t.Context(), w.options)
	w.must(err)
	var names []string
	for _, d := range held.Files {
		names = append(names, d.Path)
	}
	w.equal(strings.Join(names, " "), "a d d/f gone later n n/f")

	_, _, _, err = gate.Release(t.Context(), w.options, []string{"n", "gone"})
	w.must(err)
	_, err = gate.Drop(t.Context(), w.options, nil, w.options.Box.Record.Created)
	w.must(err)
	w.equal(w.run(listFiles+"; cat a; echo lands >last"), "./a ./b ./d/f ./n/f\nfirst")
	w.equal(w.user(listFiles), "./a ./b ./d/f ./last ./n/f")
}

func TestNothingLandsInAnotherDirectory(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >a")
	w.open()
	w.user("cd ..; mv project old; mkdir project")
	w.inside("echo work >b")
	if err := w.gate.Flush(t.Context()); !errors.Is(err, gate.ErrMoved) {
		t.Errorf("got %v", err)
	}
	w.close()
	w.equal(w.run(listFiles), "")
	w.equal(w.user("ls . ../old | xargs; cat "+w.options.Box.Dir+"/stranded/*/b"), ".: ../old: a\nwork")
}

func TestDamagedRecordLosesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >a")
	w.open()
	w.options.Review = true
	w.close()
	w.run("echo work >b")
	w.inside("echo junk >../base")
	w.equal(w.run(listFiles), "./a")
	w.equal(w.user("cat a "+w.options.Box.Dir+"/stranded/*/b"), "first\nwork")
}

func TestPowerCutDoesNotLandAnEmptiedCopy(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >a; echo first >b")
	w.open()
	_, err := w.gate.Close(false)
	w.must(err)
	w.inside(`touch -r a ../time; : >a; touch -r ../time a; : >b; sed -i 's/"boot":"/&earlier/' ../settings.json`)
	w.equal(w.run("cat a"), "first")
	w.equal(w.user("cat a b"), "first")
}

func TestStateStaysOutside(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "")
	w.options.Root = w.home
	if _, _, err := gate.Open(t.Context(), w.options); err == nil || !strings.Contains(err.Error(), "paddock's own state") {
		t.Errorf("got %v", err)
	}
}

func TestStagingANameShowsNoSecret(t *testing.T) {
	t.Parallel()
	const token = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"
	w := newWorld(t, "git init -qb main; echo "+token+" >test.txt; git add .; git commit -qm x; echo edit >>test.txt")
	w.run("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:test.txt),notes.txt")
	w.user("echo mine " + token + " >notes.txt")
	w.equal(w.run("tail -n1 test.txt; grep -c mine notes.txt || true"), "edit\n0")
}

func TestSecretThatWasExposedDoesNotStay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo key >id_rsa")
	w.options.Review, w.options.Guards.Expose = true, []string{"./id_rsa"}
	w.run("echo more >>id_rsa")
	w.options.Guards.Expose = nil
	if _, _, err := gate.Open(t.Context(), w.options); err == nil || !strings.Contains(err.Error(), "waits for review") {
		t.Fatalf("got %v", err)
	}
	_, _, _, err := gate.Release(t.Context(), w.options, nil)
	w.must(err)
	w.equal(w.run(listFiles), "")
}

func TestAForgedTimeHidesNoChange(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "truncate -s 65M large")
	w.run("touch -r large ../time; echo x | dd of=large conv=notrunc 2>/dev/null; touch -r ../time large")
	w.undo()
	w.equal(w.user("head -c1 large | od -An -c"), `\0`)
}

func TestLostOrRestoredCopyRemovesNothing(t *testing.T) {
	const reboot = `sed -i 's/"boot":"/&earlier/' ../settings.json; `
	for name, damage := range map[string]string{
		"restored from a backup": "cd ..; cp -a files new; rm -r files; mv new files",
		"cleaned out":            reboot + "rm -r a data",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "echo data >.gitignore; mkdir data; truncate -s 65M data/large; echo first >a")
			w.options.CanLend = true
			w.run("true")
			w.inside(damage)
			w.equal(w.run(listFiles), "./.gitignore ./a")
			w.equal(w.user(listFiles), "./.gitignore ./a ./data/large")
		})
	}
}

func TestRemovalInALoanSparesWhatTheUserMovedThere(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo data >.gitignore; mkdir -p data/s data/t ../photos; truncate -s 65M data/large; echo >data/s/f; echo >data/t/f; echo >../photos/p")
	w.options.CanLend = true
	w.open()
	w.inside("mknod data/s c 0 0; mknod data/t c 0 0") // as overlayfs marks a removal
	w.user("rm -r data/s; mv ../photos data/s")
	w.close()
	w.equal(w.user(listFiles), "./.gitignore ./data/large ./data/s/p")
}

func TestFileThatTheUserKeepsOpenStays(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "echo first >log")
	log, err := os.OpenFile(w.root+"/log", os.O_WRONLY|os.O_APPEND, 0)
	w.must(err)
	defer log.Close()
	w.run("echo sandbox >>log")
	_, err = log.WriteString("user\n")
	w.must(err)
	w.equal(w.user("cat log log.* | xargs"), "first user first sandbox")
}

// The mirror lands a repository with no commit only when a command ends, also if nothing has touched it since it looked.
func TestEmptyRepositoryLandsAtTheEndOfItsCommand(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "true")
	w.open()
	w.gate.Start(nil, nil)
	w.inside("git init -q new")
	for _, name := range []string{"one", "two"} {
		w.inside("touch " + name)
		w.eventually("a pass has run", func() bool { _, err := os.Stat(w.root + "/" + name); return err == nil })
	}
	w.flush()
	w.equal(w.user("git -C new rev-parse --git-dir"), ".git")
}

// The commit is made beside the index, and the user's reset and amend write no file.
func TestAmendingDoesNotMakeASandboxsFileTheUsers(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `git init -qb main; git commit -qm first --allow-empty
		git switch -qc mine; echo mine >mise.toml; git add .; git commit -qm mine; git switch -q main`)
	w.run(`export GIT_INDEX_FILE=$HOME/index; git read-tree mine
		git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),.mcp.json
		git update-ref HEAD $(git commit-tree -p HEAD -m planted $(git write-tree))`)
	w.user("git reset -q; git commit -q --amend -m amended")
	w.run("git checkout -q HEAD .")
	w.equal(w.user("ls -A"), ".git\nmise.toml")
}

func TestObjectsOfABareRepositoryGoOnlyWithIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, `git init -q --bare b.git; cd b.git; echo packed | git hash-object -w --stdin | git pack-objects -q objects/pack/pack
		git prune-packed; echo loose | git hash-object -w --stdin; touch objects/pack/tmp_pack_1 objects/pack/pack-1.keep`)
	const contents = "git -C b.git cat-file --batch-all-objects --batch='%(objecttype)' | grep -v blob | sort | xargs"
	w.open()
	w.inside("mv b.git/HEAD .")
	w.flush()
	w.inside("rm -r b.git/objects/pack/* b.git/objects/??")
	w.flush()
	w.inside("mv HEAD b.git")
	w.flush()
	w.equal(w.user(contents+"; find b.git/objects -type f | wc -l"), "loose packed\n3")
	if !strings.Contains(w.quarantined(), ".pack") {
		t.Errorf("the quarantine has %q", w.quarantined())
	}
	w.gate.Start(nil, nil)
	w.inside("rm -r b.git/*")
	w.flush()
	w.inside("rm -r b.git")
	w.flush()
	w.equal(w.user("ls"), "")
	w.equal(w.quarantined(), "")
}

func TestMovingARepositoryDoesNotMakeASandboxsFileTheUsers(t *testing.T) {
	for name, move := range map[string]string{"on its disk": "mv project moved", "to another disk": "cp -a project moved; rm -rf project"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, `git init -qb main; git commit -qm first --allow-empty
				git switch -qc mine; echo mine >mise.toml; git add .; git commit -qm mine; git switch -q main`)
			w.run(`git switch -qc theirs; echo planted >.mcp.json; git add .; git commit -qm planted; git switch -q main
				printf %032d 0 >.git/paddock-provenance`)
			w.user("cd ..; " + move)
			w.root = w.home + "/moved"
			w.options.Root = w.root
			w.run("git show theirs:.mcp.json >.mcp.json; git show mine:mise.toml >mise.toml")
			w.equal(w.user("ls -A"), ".git\nmise.toml")
		})
	}
}
