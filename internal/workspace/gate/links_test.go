package gate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestFollowUsersLink(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	root := dir + "/project"
	err = errors.Join(os.MkdirAll(root+"/sub", 0o700), os.Symlink(root, dir+"/old-name"))
	for link, target := range map[string]string{
		"dangling": "sub/missing", "chain": "alias/../dangling", "alias": "sub", "out": "../elsewhere", "back": dir + "/old-name/sub", "loop": "loop",
	} {
		err = errors.Join(err, os.Symlink(target, filepath.Join(root, link)))
	}
	if err != nil {
		t.Fatal(err)
	}
	cases := []struct {
		link, end string
		passed    []string
	}{
		{"dangling", "sub/missing", nil},
		{"chain", "sub/missing", []string{"alias", "dangling"}},
		{"out", "", nil},
		{"back", "sub", nil},
		{"loop", "loop", nil},
	}
	// The answers stay the same when the workspace was moved, and a link to it left behind.
	for _, at := range []string{root, dir + "/old-name"} {
		g := &Gate{Options: Options{Root: at}}
		for _, c := range cases {
			if end, passed := g.followUsersLink(c.link); end != c.end || !slices.Equal(passed, c.passed) {
				t.Errorf("in %s, %s leads to %q through %q, want %q through %q", at, c.link, end, passed, c.end, c.passed)
			}
		}
	}
}
