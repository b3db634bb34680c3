package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/paddock-sandbox/paddock/internal/cli"
)

type file struct {
	data []byte
	mode int64
}

// A tree holds files by path.
type tree map[string]file

func (t tree) under(dir string) tree {
	moved := tree{}
	for name, f := range t {
		moved[dir+"/"+name] = f
	}
	return moved
}

func (t tree) tarball(date time.Time) ([]byte, error) {
	all := maps.Clone(t)
	for name := range t {
		for i := range name {
			if name[i] == '/' {
				all[name[:i+1]] = file{mode: 0o755}
			}
		}
	}
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		header := &tar.Header{Name: name, Mode: f.mode, Size: int64(len(f.data)), ModTime: date, Uname: "root", Gname: "root", Format: tar.FormatGNU}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		} else if _, err := archive.Write(f.data); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return compress(plain.Bytes()), err
}

func compress(data []byte) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write(data) // a buffer takes all
	w.Close()
	return out.Bytes()
}

// sharedFiles returns the docs, man pages and completions, laid out as below a prefix such as /usr.
func sharedFiles(r *release) (tree, error) {
	files := tree{}
	var errs []error
	add := func(name string, write func(io.Writer) error) {
		var data bytes.Buffer
		errs = append(errs, write(&data))
		files[name] = file{data.Bytes(), 0o644}
	}
	index, _ := filepath.Glob("docs/*.*") // Glob fails only on a malformed pattern.
	pages, _ := filepath.Glob("docs/*/*.*")
	top := []string{"README.md", "SECURITY.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "LICENSE"}
	for _, name := range slices.Concat(index, pages, top) {
		data, err := os.ReadFile(name)
		files[path.Join("share/doc/paddock", name)], errs = file{data, 0o644}, append(errs, err)
	}
	root := cli.Commands()
	add("share/bash-completion/completions/paddock", func(w io.Writer) error { return root.GenBashCompletionV2(w, true) })
	add("share/fish/vendor_completions.d/paddock.fish", func(w io.Writer) error { return root.GenFishCompletion(w, true) })
	add("share/zsh/site-functions/_paddock", root.GenZshCompletion)
	for _, cmd := range cli.Documented(root) {
		files["share/man/man1/"+pageName(cmd)+".1.gz"] = file{compress(manPage(r, cmd)), 0o644}
	}
	return files, errors.Join(errs...)
}
