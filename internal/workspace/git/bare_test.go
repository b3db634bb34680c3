package git

import (
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/workspace/git/index"
)

func TestLooksLikeHeadAgreesWithGit(t *testing.T) {
	t.Parallel()
	h := newScratchHome(t)
	h.sh("mkdir objects refs")
	hash := strings.Repeat("aB", 20)
	for _, head := range []string{"ref: refs/heads/a\n", "ref:\n\trefs/x", hash, hash + "junk", hash[1:] + "\n", "", "a page's head\n"} {
		h.write("p/HEAD", head)
		accepted := strings.HasSuffix(h.sh("git --git-dir=. rev-parse --git-dir && echo yes || true"), "yes\n")
		if LooksLikeHead(0o644, []byte(head)) != accepted {
			t.Errorf("%q: git says %v", head, accepted)
		}
	}
	if !LooksLikeHead(fs.ModeSymlink, nil) || LooksLikeHead(fs.ModeDir, nil) {
		t.Error("a link must count, and a directory must not")
	}
}

func TestRealBareRepositoryIsSafe(t *testing.T) {
	t.Parallel()
	h := newScratchHome(t)
	files := h.sh(`repo ../o; cd ../o; touch f; git add f; git commit -qm f; git clone -q --bare . ../p; cd ../p
		git branch config; git branch hooks/x; git update-ref refs/remotes/x HEAD; git read-tree HEAD; find * -type f`)
	for name := range strings.FieldsSeq(files) {
		why := UnsafeInGitDir(strings.ToLower(name), 0o644, func() ([]byte, error) {
			if name != "config" && name != "index" {
				t.Errorf("%s was read", name)
			}
			return os.ReadFile(h.host.Home + "/p/" + name)
		})
		if why != "" {
			t.Errorf("%s %s", name, why)
		}
	}
}

func TestUnsafeInGitDir(t *testing.T) {
	t.Parallel()
	staging := func(name string) string {
		entry := index.Entry{Name: name, Hash: strings.Repeat("h", 20), Mode: index.ModeFile}
		return string((&index.Index{HashSize: 20, Entries: []index.Entry{entry}}).Encode())
	}
	policy := func(rel, content string) string {
		return UnsafeInGitDir(rel, 0o644, func() ([]byte, error) { return []byte(content), nil })
	}
	for _, dir := range []string{"", "worktrees/w/", "modules/a/refs/b/"} {
		for _, c := range []struct{ rel, unsafe, safe string }{
			{"config", "[core]fsmonitor=x", "[core]bare"},
			{"config", "[core]bare=\x00", ""},
			{"config.worktree", "\ufeff[include]\r\npath=x", "\ufeff[core]\r\nbare=true"},
			{"index", staging("../x"), staging("x")},
			{"index", "junk", staging("x")},
			{"reftable/tables.list", "../x.ref\n", "x.ref\n"},
		} {
			if policy(dir+c.rel, c.unsafe) == "" || policy(dir+c.rel, c.safe) != "" {
				t.Errorf("%s%s: %q must be refused, and %q not", dir, c.rel, c.unsafe, c.safe)
			}
		}
		for unsafe, safe := range map[string]string{
			"hooks/update": "hooks/update.sample", "hooks/update.d/a.sample": "description", "commondir": "head", "gitdir": "packed-refs",
			"objects/info/alternates": "objects/info/packs", "remotes/origin": "refs/remotes/origin/main", "branches/a": "info/exclude",
			"rebase-merge/git-rebase-todo": "orig_head", "rebase-merge/strategy": "merge_msg", "rebase-apply/apply-opt": "shallow",
			"sequencer/opts": "logs/head", "bisect_names": "refs/bisect/bad", "merge_rr": "rr-cache/a/preimage",
		} {
			if policy(dir+unsafe, "") == "" || policy(dir+safe, "") != "" {
				t.Errorf("in %q, %s must be refused, and %s not", dir, unsafe, safe)
			}
		}
	}
	unreadable := func() ([]byte, error) { return nil, fs.ErrPermission }
	if UnsafeInGitDir("config", 0, unreadable) == "" || UnsafeInGitDir("logs", fs.ModeSymlink, nil) == "" {
		t.Error("a link and an unreadable config must be refused")
	}
	if why := UnsafeInGitDir("hooks", fs.ModeDir, nil); why != "" {
		t.Errorf("a directory %s", why)
	}
}

func TestScrubConfig(t *testing.T) {
	t.Parallel()
	const clean = "[remote \"o\"]\n\turl = https://h.test/r\n"
	for src, want := range map[string]string{
		"# kept\r\n" + clean: "# kept\r\n" + clean,
		"[remote \"o\"]\nurl = https://me:\"pw\"\\\n@h.test/r": clean,
		clean + "# url = https://me:pw@h.test/r\n":             clean,
		clean + "[http]\nextraHeader = pw":                     clean,
	} {
		got, had := ScrubConfig([]byte(src))
		if string(got) != want || had != (src != want) {
			t.Errorf("%q: got %q and %v", src, got, had)
		}
	}
}
