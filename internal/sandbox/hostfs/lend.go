package hostfs

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// lentDir holds what the host lends to an image, each thing below its own path, so that nothing of the image's is covered.
	lentDir = layout.RunDir + "/host"
	// lentBin ends PATH, so that the image's own programs come first.
	lentBin = layout.RunDir + "/bin"
)

// lend shows the named programs of the host, and the interpreters that they find through PATH. Libraries and shells are the image's to provide.
func lend(h host.Host, names []string) (mounts []layout.Mount) {
	t := newTree(h)
	names = slices.Clone(names)
	for i := 0; i < len(names); i++ {
		path, err := h.LookPath(names[i])
		if err != nil {
			continue
		}
		resolved, _, err := t.resolve(path)
		start, _, ok := head(resolved, maxShebang)
		line, script := bytes.CutPrefix(start, []byte("#!"))
		if err != nil || !ok || !script && !bytes.HasPrefix(start, []byte("\x7fELF")) {
			continue
		}
		// A package's dependencies may be anywhere in the outermost node_modules.
		if before, _, ok := strings.Cut(resolved, "/node_modules/"); ok {
			t.bind(before + "/node_modules")
			t.hide(before + "/node_modules/npm/npmrc")
		}
		t.bind(resolved)
		mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: filepath.Join(lentBin, names[i]), Source: lentDir + resolved})
		if next := searchedInterpreter(line); script && next != "" && !slices.Contains(names, next) {
			names = append(names, next)
		}
	}
	for _, m := range t.mounts() {
		m.Target = lentDir + m.Target
		mounts = append(mounts, m)
	}
	return mounts
}

// searchedInterpreter returns the name that a script has env look for, given the text after "#!". It leaves out shells.
func searchedInterpreter(text []byte) string {
	first, _, _ := strings.Cut(string(text), "\n")
	words := slices.DeleteFunc(strings.Fields(first), func(word string) bool { return word[0] == '-' || strings.Contains(word, "=") })
	if len(words) < 2 || filepath.Base(words[0]) != "env" || strings.Contains(words[1], "/") || strings.HasSuffix(words[1], "sh") {
		return ""
	}
	return words[1]
}
