package git

import (
	"bytes"
	"compress/zlib"
	"encoding/hex"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const someHash = "0123456789abcdef0123456789abcdef01234567"

func FuzzRefs(f *testing.F) {
	f.Add("# pack-refs with: peeled\n" + someHash + " refs/tags/a\n^" + someHash + "\n" + someHash + " refs/../x\n")
	f.Add("ref: refs/heads/main\r\n")
	f.Add(someHash + " " + someHash + " a <b> 1 +0000\tmessage")
	f.Fuzz(func(t *testing.T, data string) {
		refs, complete := ParsePackedRefs(data)
		for name := range refs {
			rest, stillComplete := ParsePackedRefs(WithoutPackedRefs(data, map[string]bool{name: true}))
			if complete && !stillComplete || len(rest) != len(refs)-1 {
				t.Errorf("without %q, %v became %v", name, refs, rest)
			}
		}
		if target, ok := strings.CutPrefix(parseRefValue(data, 20), symrefPrefix); ok {
			refs = map[string]string{target: ""}
		}
		for name := range refs {
			if !filepath.IsLocal(name) || path.Clean(name) != name || hasControl(name) {
				t.Errorf("accepted %q", name)
			}
			if rest, _ := parsePackedRefs(WithoutPackedRefs(data, map[string]bool{name: true}), 20); rest[name] != "" {
				t.Errorf("%q stays", name)
			}
		}
		if isReflogLine(data, 20) && slices.ContainsFunc(reflogHashes(data), func(hash string) bool { return !isHexHash(hash, 20) }) {
			t.Errorf("accepted the line %q", data)
		}
	})
}

func FuzzInflateObject(f *testing.F) {
	f.Add([]byte("blob 2\x00hi"), []byte{})
	f.Add([]byte("blob 02\x00hi"), []byte("junk"))
	f.Fuzz(func(t *testing.T, object, trailer []byte) {
		sum := newObjectHash(20)
		sum.Write(object)
		hash := hex.EncodeToString(sum.Sum(nil))
		var deflated, out bytes.Buffer
		deflater := zlib.NewWriter(&deflated)
		deflater.Write(object)
		deflater.Close()
		accepts := func(w io.Writer, r io.Reader, hash string) bool {
			_, err := inflateObject(w, r, hash)
			return err == nil
		}
		if accepts(&out, bytes.NewReader(append(deflated.Bytes(), trailer...)), hash) && !bytes.Equal(out.Bytes(), object) {
			t.Errorf("%q became %q", object, out.Bytes())
		}
		if accepts(io.Discard, &deflated, someHash) || accepts(io.Discard, bytes.NewReader(trailer), someHash) {
			t.Error("accepted another hash")
		}
	})
}

func FuzzFsck(f *testing.F) {
	f.Add("error in commit " + someHash + ": badDate: x\nwarning in tree " + someHash + ": hasDotgit: y\n")
	f.Fuzz(func(t *testing.T, complaints string) {
		strict, _ := parseFsck(complaints, 20, fsckStrict)
		lenient, _ := parseFsck(complaints, 20, fsckAllowLegacy)
		for hash := range lenient {
			if _, refused := strict[hash]; !refused || !isHexHash(hash, 20) {
				t.Errorf("%q is refused only when fetched", hash)
			}
		}
	})
}

func FuzzOperationFile(f *testing.F) {
	f.Add("rebase-merge/git-rebase-todo", "pick abc\n  exec x\nx\ty\r\n")
	f.Add("sequencer/opts", "[options]\nstrategy = x\nsignoff = true")
	f.Fuzz(func(t *testing.T, name, content string) {
		kept, ok := harmlessOperationFile(name, content)
		if !ok {
			return
		}
		if again, _ := harmlessOperationFile(name, kept); again != kept || !filepath.IsLocal(name) || strings.Contains(name, "strategy") {
			t.Errorf("%q lands as %q, and then as %q", name, kept, again)
		}
		for line := range strings.Lines(kept) {
			if strings.Contains(name, "todo") && strings.HasPrefix(strings.TrimLeft(line, " \t\r"), "x") {
				t.Errorf("kept %q", line)
			}
		}
	})
}

func FuzzPathFiles(f *testing.F) {
	f.Add("gitdir: ../a/../b\r\n")
	f.Add("# comment\n\"/a\\tb\"\n../c\n")
	f.Fuzz(func(t *testing.T, content string) {
		for _, realPath := range append(parseAlternates("/w/.git/objects", content), ParseGitFile("/w", content)) {
			if realPath != "" && (!path.IsAbs(realPath) || path.Clean(realPath) != realPath || hasControl(realPath)) {
				t.Errorf("accepted %q", realPath)
			}
		}
	})
}

func FuzzRows(f *testing.F) {
	f.Add("\xff\n\"", `"torn`)
	f.Fuzz(func(t *testing.T, field, junk string) {
		rows := slices.Collect(parseRows(junk+"\n"+string(appendRow(nil, field, "")), 2))
		if len(rows) == 0 || !slices.Equal(rows[len(rows)-1], []string{field, ""}) {
			t.Errorf("read %q", rows)
		}
	})
}

func TestPlainURL(t *testing.T) {
	t.Parallel()
	for address, want := range map[string]bool{
		"https://example.com/a/b.git": true, "ssh://git@example.com:22/~a/b": true, "git@example.com:a/b.git": true,
		"https://me:secret@example.com/a": false, "ext::sh -c x": false, "ssh://-oProxyCommand=x/a": false, "git@-o:a": false,
		"file:///tmp/a": false, "/tmp/a": false, "./a:b": false, "helper://a": false, "": false,
	} {
		if isPlainURL(address) != want {
			t.Errorf("isPlainURL(%q) = %v", address, !want)
		}
	}
}
