package hostfs

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

// installation shows what the programs in dir may need from around it, by rules that hold for any installer.
// It reports whether dir belongs to a bundle, whose programs need nothing from elsewhere.
func (f *finder) installation(dir string) bool {
	whole, done := f.prefixes[dir]
	if !done {
		whole = f.showInstallation(dir)
		f.prefixes[dir] = whole
	}
	return whole
}

func (f *finder) showInstallation(dir string) bool {
	// A package's dependencies may be anywhere in the outermost node_modules.
	if before, _, ok := strings.Cut(dir+"/", "/node_modules/"); ok {
		f.bind(before + "/node_modules")
		return false
	}
	prefix, parts := dir, "lib lib64"
	if binDir(dir) || filepath.Base(dir) == "condabin" {
		prefix, parts = parent(dir), prefixParts
	}
	if f.wide(prefix) {
		return false
	}
	if java, _, err := f.resolve(dir + "/java"); err == nil {
		f.jdks = append(f.jdks, parent(parent(java)))
	}
	// The distribution's own packages are visible, and keep their settings in /etc.
	if prefix == "/usr" || prefix == "/usr/local" || host.Within("/usr/lib", prefix) {
		return false
	}
	at := slices.IndexFunc(bundles[:], func(b bundle) bool { return f.vouches(prefix + "/" + b.marker) })
	switch {
	case at >= 0 && !isProject(prefix):
		f.bind(prefix)
		f.hideSecrets(prefix, 1)
		for _, path := range expandAll(prefix, bundles[at].hide) {
			f.hide(path)
		}
	case f.visible(prefix):
	case f.vouches(prefix+"/pyvenv.cfg") || !f.inProject(prefix):
		for _, part := range expandAll(prefix, parts) {
			// A part that is a link out of the prefix could lead anywhere.
			if f.staysIn(prefix, part) {
				resolved, _ := f.show(part)
				f.hideSecrets(resolved, 1)
			}
		}
	}
	for _, path := range expandAll(prefix, bundleSettings) {
		f.scrub(path)
	}
	return at >= 0 && f.visible(prefix)
}

// vouches reports whether a marker is there, and no sandbox could have made it.
func (f *finder) vouches(marker string) bool {
	_, _, err := f.resolve(marker)
	return err == nil
}

func (f *finder) staysIn(dir, path string) bool {
	resolved, _, err := f.resolve(path)
	return err == nil && host.Within(dir, resolved)
}

func isProject(dir string) bool {
	return slices.ContainsFunc(expandAll(dir, projectMarkers), exists)
}

// inProject reports whether dir is in a checkout. A home that is itself one, for its dotfiles, does not count.
func (f *finder) inProject(dir string) bool {
	for ; !f.wide(dir); dir = parent(dir) {
		if isProject(dir) {
			return true
		}
	}
	return false
}

// hideSecrets hides the files with telling names in the first levels of dir.
func (f *finder) hideSecrets(dir string, levels int) {
	entries, _ := list(dir)
	for _, entry := range entries {
		switch path := dir + "/" + entry.Name(); {
		case secretName(entry.Name()):
			f.hide(path)
		case entry.IsDir() && levels > 1 && f.Trusts(path):
			f.hideSecrets(path, levels-1)
		}
	}
}
