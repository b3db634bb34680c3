package workspace

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

func TestFind(t *testing.T) {
	t.Parallel()
	const other = "repo ../other; git -C ../other worktree add -q ../theirs; "
	for name, c := range map[string]struct{ script, dir, root, gitDirs string }{
		"plain":           {"mkdir a", "a", "p/a", ""},
		"subdirectory":    {"repo .; mkdir -p a/b", "a/b", "p", ""},
		"through a link":  {"repo .; mkdir a; ln -s p/a ../link", "../link", "p", ""},
		"link within":     {"repo .; mkdir a; ln -s a b", "b", "p", ""},
		"link in no repo": {"repo ../o; ln -s ../o b", "b", "o", ""},
		"dotfiles":        {"repo ..", ".", "p", ""},
		"broken nested":   {"repo .; repo a; rm a/.git/HEAD", "a", "p/a", ""},
		"worktree":        {"repo .; git worktree add -q ../w", "../w", "w", "p/.git"},
		"bare":            {"repo ../o; git clone -q --bare ../o b.git; git -C b.git worktree add -q ../w", "w", "p/w", "p/b.git"},
		"submodule":       {"repo .; repo ../o; git submodule -q add ../o a/b", "a/b", "p/a/b", "p/.git/modules/a/b"},
		"to keys":         {"mkdir ../.ssh; echo gitdir: ../.ssh >.git", ".", "p", ""},
		"to a repository": {other + "echo gitdir: ../other/.git >.git", ".", "p", ""},
		"to a worktree":   {other + "cp ../theirs/.git .", ".", "p", ""},
		"link":            {other + "ln -s ../other/.git .", ".", "p", ""},
		"commondir":       {other + "repo .; echo ../../other/.git >.git/commondir", ".", "p", ""},
		"fifo":            {"mkfifo f; echo gitdir: f >.git", ".", "p", ""},
		"own link back": {other + `mkdir -p x.git/worktrees/w; cd x.git; echo x >HEAD; cd worktrees/w
			echo ~/p/.git >gitdir; echo ~/other/.git >commondir; echo gitdir: $PWD >~/p/.git`, ".", "p", ""},
		"parent dressed up": {"mkdir -p a worktrees/w; echo x >HEAD; echo ~/p/a/.git >worktrees/w/gitdir; echo gitdir: ../worktrees/w >a/.git", "a", "p/a", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.sh(c.script)
			ws, home := w.find(c.dir), w.host.Home+"/"
			if gitDirs := strings.TrimPrefix(strings.Join(ws.GitDirs, " "), home); ws.Root != home+c.root || gitDirs != c.gitDirs {
				t.Errorf("got %+v, want %s and %q", ws, c.root, c.gitDirs)
			}
		})
	}
}

func TestLinkOutOfARepositoryFindsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("repo .; repo ../o; mkdir ../o/d a a/.git; ln -s ../o out; ln -s ../../o a/out; ln -s p/out ../mine; ln -s .. up")
	for _, dir := range []string{"out", "out/d", "a/out", "../mine", "up/o"} {
		if ws, err := Find(w.host, filepath.Join(w.host.Home, "p", dir)); err == nil || !strings.Contains(err.Error(), "a sandbox can change") {
			t.Errorf("%s: %+v, %v", dir, ws, err)
		}
	}
}

func TestSystemAndHomeDirectoriesAreUnsuitable(t *testing.T) {
	t.Parallel()
	h := host.Host{Home: "/home/u", RealHome: "/data/users/u"}
	for dirs, refused := range map[string]bool{
		"/ /home /home/u /data /data/users/u /data/users/u/.ssh /tmp /etc /etc/ssh /usr /usr/local/bin /proc/1 /run/user/1000": true,
		"/data/users/u/p /data/p /tmp/p /usr/src/app /run/media/u/disk /var/www /app /etcetera":                                false,
	} {
		for dir := range strings.FieldsSeq(dirs) {
			if why := unsuitableReason(h, dir); (why != "") != refused {
				t.Errorf("%s: %q", dir, why)
			}
		}
	}
}
