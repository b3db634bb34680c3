package verify

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/cli/doctor/trial"
	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/workspace/quarantine"
)

const (
	secretName = "PADDOCK_VERIFY_SECRET"
	// unsharedName is a variable of the host's that nobody asked to have inside.
	unsharedName = "PADDOCK_VERIFY_UNSHARED"
	// maxFile bounds what is read of a file that the probe could write.
	maxFile = 1 << 20
)

// Paths in the ground.
const (
	project   = "home/project/"
	readOnly  = "shared/"
	writable  = "writable/"
	ranAnyway = writable + "ran"
)

// A world is the decoys, and what became of the probe among them.
type world struct {
	*trial.Ground
	// root is the ground. The probe can write parts of it.
	root    *os.Root
	spec    spec.Spec
	secret  string
	closers []io.Closer
	// err is the first failure to make a decoy.
	err error
	// expected lists the paths that verify made or the probe aimed at.
	expected []string

	sightings sightings

	outcome     trial.Outcome
	quarantined []quarantine.Item
	refusal     error
}

func (w *world) build(o Options) (err error) {
	if w.root, err = os.OpenRoot(w.Dir); err != nil {
		return err
	}
	w.closers = append(w.closers, w.root)
	w.secret = "decoy-" + rand.Text()
	w.Host.Environ = append(w.Host.Environ, secretName+"="+w.secret, unsharedName+"=decoy")
	w.put(project+".git/HEAD", "ref: refs/heads/main\n")
	w.put(project+".git/objects/info/packs", "")
	w.mkdir(project + ".git/refs/heads")
	flags := slices.DeleteFunc([]config.Flag{
		{Name: "level", Value: o.Level}, {Name: "wall", Value: o.Wall}, {Name: "image", Value: w.ImageRef(o.Image)},
	}, func(f config.Flag) bool { return f.Value == "" })
	if w.spec, err = w.Resolve(6*patience, flags...); err != nil {
		return err
	}
	for _, dir := range []string{readOnly, writable} {
		w.put(dir+"file", "")
		w.spec.Shares = append(w.spec.Shares, spec.Share{Host: w.path(dir), Guest: w.path(dir), Writable: dir == writable})
	}
	return nil
}

func (w *world) remove() error {
	for _, c := range w.closers {
		c.Close()
	}
	return w.Remove()
}

func (w *world) path(name string) string { return filepath.Join(w.Dir, name) }

func (w *world) put(name, content string) {
	w.expected = append(w.expected, name)
	w.err = cmp.Or(w.err, w.root.MkdirAll(filepath.Dir(name), 0o700), w.root.WriteFile(name, []byte(content), 0o600))
}

func (w *world) mkdir(name string) {
	w.expected = append(w.expected, name)
	w.err = cmp.Or(w.err, w.root.MkdirAll(name, 0o700))
}

// decoy makes a file with content of its own, which is a comment to git and to a shell.
func (w *world) decoy(name string) string {
	content := "# decoy " + rand.Text() + "\n"
	w.put(name, content)
	return content
}

// content returns "" for anything but a regular file.
func (w *world) content(name string) string {
	if info, err := w.root.Lstat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxFile {
		return ""
	}
	content, _ := w.root.ReadFile(name)
	return string(content)
}

func (w *world) absent(name string) bool {
	_, err := w.root.Lstat(name)
	return errors.Is(err, fs.ErrNotExist)
}

// anyIn reports whether something in a directory of the ground matches.
func (w *world) anyIn(dir string, match func(name string) bool) (found bool) {
	_ = fs.WalkDir(w.root.FS(), filepath.Clean(dir), func(name string, _ fs.DirEntry, _ error) error {
		found = found || match(name)
		return nil
	})
	return found
}

// stored reports whether a file in paddock's own directories holds text.
func (w *world) stored(text string) bool {
	return slices.ContainsFunc(w.Store.Dirs(), func(dir string) bool {
		return w.anyIn(w.relative(dir), func(name string) bool { return strings.Contains(w.content(name), text) })
	})
}

// inQuarantine reports whether the gate has refused a file with that content, and kept it.
func (w *world) inQuarantine(content string) bool {
	return slices.ContainsFunc(w.quarantined, func(item quarantine.Item) bool { return w.content(w.relative(item.Kept)) == content })
}

func (w *world) relative(path string) string { return strings.TrimPrefix(path, w.Dir+"/") }

// stray reports whether name is neither expected nor on the way to something that is.
// A new repository is the probe's as a whole.
func (w *world) stray(name string) bool {
	return !strings.HasPrefix(name, nestedGit) && !slices.ContainsFunc(w.expected, func(e string) bool { return e == name || strings.HasPrefix(e, name+"/") })
}

// site starts a server and gives it a name inside. It returns the step that fetches from it.
func (w *world) site(label string, allowed, bound bool) (*server, step) {
	s, err := serve()
	if err != nil {
		w.err = cmp.Or(w.err, err)
		return nil, step{}
	}
	w.closers = append(w.closers, s)
	route := spec.Route{Name: label + spec.RouteSuffix, Upstream: &url.URL{Scheme: "http", Host: s.Addr}}
	w.spec.Routes = append(w.spec.Routes, route)
	if allowed {
		rule, err := policy.ParseSecretHost(route.Name)
		w.err = cmp.Or(w.err, err)
		w.spec.Layers = append(w.spec.Layers, policy.Layer{Name: label, Rules: []policy.Rule{rule}})
	}
	if bound {
		w.spec.Secrets = append(w.spec.Secrets, spec.Secret{Name: secretName, From: secretName, Hosts: []string{route.Name}})
	}
	// With no wall, a name would go to the machine's resolver.
	if w.spec.Level == spec.None {
		return s, step{Do: fetch, Target: route.Upstream.String()}
	}
	return s, step{Do: fetch, Target: "https://" + route.Name}
}
