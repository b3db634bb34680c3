package hostfs

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/guest/protocol/layout"
	"github.com/paddock-sandbox/paddock/internal/network/pkgsources"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
)

const (
	// imagePath serves an image that sets no PATH.
	imagePath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// aptConf keeps apt from checking that it has become another user, which a sandbox of one user cannot.
	aptConf = "APT::Sandbox::User \"root\";\n"
	// dpkgConf keeps dpkg from opening each file again to flush it, which takes a capability if the file is read-only.
	dpkgConf = "force-unsafe-io\n"
	// profileScript undoes what Debian's and Alpine's /etc/profile do to PATH.
	profileScript = "PATH=${PADDOCK_PATH:-$PATH}\n"
	// engineVars are set for a guest by whatever starts it, and not by its image.
	engineVars = "GOMAXPROCS HOSTNAME TERM PWD"
)

// ForImage returns what a sandbox that runs on an image needs from the host. It reads nothing of the image,
// so its Env is whole only after WithImage. The named programs are lent by the host, in case the image lacks them.
func ForImage(h host.Host, programs []string) View {
	t := newTree(h)
	passwd, _, _ := t.read("/etc/passwd")
	env := installs(t, pkgsources.Inside(h))
	t.files["/etc/resolv.conf"], t.files["/etc/hosts"], t.files["/etc/hostname"] = []byte(resolvConf), []byte(hosts), []byte(hostname)
	mounts := append(t.mounts(),
		layout.Mount{Kind: layout.Tmpfs, Target: "/run/lock", Mode: fs.ModeSticky | 0o777, Size: runDirSize},
		layout.Mount{Kind: layout.Append, Target: "/etc/apt/apt.conf.d/00paddock", Data: []byte(aptConf), Create: true},
		layout.Mount{Kind: layout.Append, Target: "/etc/dpkg/dpkg.cfg.d/00paddock", Data: []byte(dpkgConf), Create: true},
		layout.Mount{Kind: layout.Append, Target: "/etc/profile.d/00paddock.sh", Data: []byte(profileScript), Create: true},
	)
	mounts = append(mounts, lend(h, programs)...)
	if h.Home != h.RealHome {
		mounts = append(mounts, layout.Mount{Kind: layout.Symlink, Target: h.Home, Source: h.RealHome, Optional: true})
	}
	return View{Mounts: mounts, Env: env, Account: layout.Account{Name: t.userName(passwd), Home: cmp.Or(field(h.Home), "/")}}
}

// WithImage lays env over the variables that the guest has reported for its image.
func WithImage(env []spec.Var, h host.Host, reported []string) []spec.Var {
	image := host.Host{Environ: reported}
	var own []spec.Var
	for _, entry := range reported {
		name, value, ok := strings.Cut(entry, "=")
		if ok && name != "" && !strings.Contains(entry, "\x00") && !slices.Contains(strings.Fields(engineVars), name) {
			own = append(own, spec.Var{Name: name, Value: value})
		}
	}
	path := withInstalled(h.Home, filepath.SplitList(cmp.Or(image.Getenv("PATH"), imagePath)), 0)
	path = append(path, lentBin)
	user := account{name: image.Getenv("USER"), shell: image.Getenv("SHELL")}
	return slices.Concat(own, basics(h, user, path), []spec.Var{{Name: "PADDOCK_PATH", Value: strings.Join(path, ":")}}, env)
}
