package workspace

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const oddConfig = "\ufeff# comment\r\n[Core] hooksPath = \"a b\" c ; comment\r\n\tbare\n" +
	"[includeIf \"gitdir:~/A \\\"b\\\\/\"]path=one\\\n two\n[a.B]\n k = \"#;\\n\\t\" \n e =\n[x][y]z=\"\" é \xff  "

func TestConfigIsReadAsGitReadsIt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, src := range []string{oddConfig, formatConfig(parseConfig(oddConfig))} {
		if err := os.WriteFile(w.host.Home+"/p/c", []byte(src), 0o600); err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		for _, s := range parseConfig(src) {
			fmt.Fprintf(&got, "%s=%s\n", s.key, s.value)
		}
		if want := strings.Replace(w.sh("git config -f c --list"), "core.bare\n", "core.bare=true\n", 1); got.String() != want {
			t.Errorf("got %q, want %q", got.String(), want)
		}
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(oddConfig)
	f.Fuzz(func(t *testing.T, src string) {
		settings := slices.DeleteFunc(parseConfig(src), func(s setting) bool { return strings.Contains(s.key, "\n") })
		if again := parseConfig(formatConfig(settings)); !slices.Equal(settings, again) {
			t.Errorf("%q came back as %q", settings, again)
		}
	})
}

// indexes returns an index in each version, and git's listing of them.
func indexes(t testing.TB) (files [][]byte, listing string) {
	w := newWorld(t)
	w.sh("repo .; d=$(printf %0200d 0); mkdir $d; for f in a ab abc abcd abcde abcdef abcdefg abcdefgh $d/x; do echo $f >$f; done; git add .")
	listing = w.sh("git ls-files --stage | cut -c 8-")
	for _, change := range []string{"--index-version 2", "--skip-worktree ab", "--index-version 4"} {
		files = append(files, []byte(w.sh("git update-index "+change+"; cat .git/index")))
	}
	return files, listing
}

func TestIndexIsReadAsGitReadsIt(t *testing.T) {
	t.Parallel()
	files, want := indexes(t)
	for _, file := range files {
		var got strings.Builder
		readIndex(bytes.NewReader(file), sha1.Size, func(e indexEntry) bool {
			name, hash := e.name, e.hash
			fmt.Fprintf(&got, "%x 0\t%s\n", hash, name)
			return true
		})
		if got.String() != want {
			t.Errorf("version %d: got %q, want %q", file[7], got.String(), want)
		}
	}
}

func FuzzIndex(f *testing.F) {
	files, _ := indexes(f)
	for _, file := range files {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		readIndex(bytes.NewReader(data), sha1.Size, func(e indexEntry) bool {
			name, hash := e.name, e.hash
			if len(name) > maxPath || bytes.IndexByte(name, 0) >= 0 || !bytes.Contains(data, hash) {
				t.Errorf("entry %q, %x", name, hash)
			}
			return true
		})
	})
}
