package main

import (
	"crypto/md5"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/wall/native"
)

var (
	//go:embed debian/control
	control string
	//go:embed debian/postinst
	postinst []byte
	//go:embed debian/prerm
	prerm []byte
)

// debianPackage returns a .deb, as deb(5) describes it, that puts the files below /usr.
func debianPackage(r *release, arch string, files tree) ([]byte, error) {
	files = maps.Clone(files)
	for from, to := range map[string]string{
		"share/zsh/site-functions/_paddock": "share/zsh/vendor-completions/_paddock", "share/doc/paddock/LICENSE": "share/doc/paddock/copyright",
	} {
		files[to] = files[from]
		delete(files, from)
	}
	files["share/paddock/apparmor"] = file{[]byte(strings.Join(native.AppArmorProfile("/usr/bin/paddock"), "\n") + "\n"), 0o644}
	var sums []byte
	size := 0
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sums = fmt.Appendf(sums, "%x  usr/%s\n", md5.Sum(files[name].data), name)
		size += len(files[name].data)/1024 + 1
	}
	// A tilde sorts a pre-release before its release, as a hyphen does in Go's versions.
	about := tree{
		"control":  {fmt.Appendf(nil, control, strings.ReplaceAll(r.version, "-", "~"), arch, size), 0o644},
		"md5sums":  {sums, 0o644},
		"postinst": {postinst, 0o755},
		"prerm":    {prerm, 0o755},
	}
	controlTar, err := about.under(".").tarball(r.time)
	dataTar, dataErr := files.under("./usr").tarball(r.time)
	deb := []byte("!<arch>\n")
	member := func(name string, data []byte) {
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8o%-10d`\n%s%s", name, r.time.Unix(), 0, 0, 0o100644, len(data), data, "\n"[:len(data)%2])
	}
	member("debian-binary", []byte("2.0\n"))
	member("control.tar.gz", controlTar)
	member("data.tar.gz", dataTar)
	return deb, errors.Join(err, dataErr)
}
