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
	// hostProgramsDir holds the host's programs in a sandbox on an image. Each is mounted at its host path below this
	// directory, so that it covers no file of the image.
	hostProgramsDir = layout.RunDir + "/host"
	// hostProgramsBin has a link to each of those programs. It comes last on PATH, so that the image's own programs
	// win.
	hostProgramsBin = layout.RunDir + "/bin"
)

// mountHostPrograms returns the mounts that make the named programs of the host available on an image, along with the
// interpreters that they look up on PATH. The image must provide libraries and shells.
func mountHostPrograms(h host.Host, names []string) (mounts []layout.Mount) {
	shown := newMountSet(h)
	names = slices.Clone(names)
	for i := 0; i < len(names); i++ {
		path, err := h.LookPath(names[i])
		if err != nil {
			continue
		}
		resolved, _, err := shown.resolve(path)
		start, _, ok := readHead(resolved, maxShebang)
		line, script := bytes.CutPrefix(start, []byte("#!"))
		if err != nil || !ok || !script && !isELF(start) {
			continue
		}
		// A package's dependencies may be anywhere in the outermost node_modules.
		if before, _, ok := strings.Cut(resolved, "/node_modules/"); ok {
			shown.bind(before + "/node_modules")
			shown.hide(before + "/node_modules/npm/npmrc")
		}
		shown.bind(resolved)
		mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: filepath.Join(hostProgramsBin, names[i]), Source: hostProgramsDir + resolved})
		if next := searchedInterpreter(line); script && next != "" && !slices.Contains(names, next) {
			names = append(names, next)
		}
	}
	for _, m := range shown.mounts() {
		m.Target = hostProgramsDir + m.Target
		mounts = append(mounts, m)
	}
	return mounts
}

// searchedInterpreter returns the program that a script's "#!/usr/bin/env" line looks up on PATH, given the text after
// "#!". It returns "" for any other line, and for a shell.
func searchedInterpreter(text []byte) string {
	first, _, _ := strings.Cut(string(text), "\n")
	words := slices.DeleteFunc(strings.Fields(first), func(word string) bool { return word[0] == '-' || strings.Contains(word, "=") })
	if len(words) < 2 || filepath.Base(words[0]) != "env" || strings.Contains(words[1], "/") || strings.HasSuffix(words[1], "sh") {
		return ""
	}
	return words[1]
}
