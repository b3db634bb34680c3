package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/sys/host"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

// FileName is the name of a project's file, and of the user's own in paddock's config directory.
const FileName = "paddock.mod"

const (
	clawkName = "clawk.mod"
	// maxPulled bounds the files that one config file pulls in. Each is at most modfile.MaxSize.
	maxPulled = 64
)

// File is one config file.
type File struct {
	*modfile.File
	Path    string
	Project bool
	// Digest covers the file and all that it pulls in.
	Digest string
	// exposed marks a file of the user's that lies in the workspace.
	exposed bool
	// narrowed marks one of which only the narrowing settings are left.
	narrowed bool
	// suffix is that of a profile.
	suffix string
	part   part
	pulled map[modfile.Pos]string
}

func (f *File) settings(b modfile.Block, layer string) []Setting {
	settings := make([]Setting, len(b.Entries))
	for i, e := range b.Entries {
		settings[i] = Setting{Entry: e, Layer: layer, dir: filepath.Dir(f.Path), fromProject: f.Project, part: f.part, content: f.pulled[e.Pos]}
	}
	return settings
}

func (f *File) blocks() []modfile.Block {
	return slices.Concat([]modfile.Block{f.Sandbox}, f.Policies, f.Namespaces)
}

func suffixes(profile string) []string {
	if profile == "" {
		return []string{""}
	}
	return []string{"", "." + profile}
}

// readFiles reads the user's file and the project's, each followed by its profile.
func (c *Config) readFiles(profile string) error {
	if profile != "" {
		if err := modfile.CheckName(profile); err != nil {
			return fmt.Errorf("--profile: %w", err)
		}
	}
	found := profile == ""
	c.parts = []part{{}, c.rootPart()}
	for i := 0; i < len(c.parts); i++ {
		for _, suffix := range suffixes(profile) {
			f, err := c.readFile(c.parts[i], suffix)
			if err != nil {
				return err
			} else if f != nil {
				c.Files, c.Notices, found = append(c.Files, f), append(c.Notices, f.Notices...), found || suffix != ""
			}
		}
		if c.parts[i] == c.rootPart() {
			included, err := c.includedParts()
			if err != nil {
				return err
			}
			c.parts = append(c.parts, included...)
		}
	}
	if !found {
		return msg.WithHint(fmt.Errorf("there is no profile %s", profile),
			fmt.Sprintf("write %s.%s in %s or in %s", FileName, profile, c.rootPart().source, c.store.Config))
	}
	return nil
}

func (c *Config) readFile(p part, suffix string) (f *File, err error) {
	if p.source != "" {
		f, err = readProject(p.source, p.tree, suffix)
	} else {
		f, err = c.readOwn(filepath.Join(c.store.Config, FileName+suffix))
	}
	if f == nil {
		return nil, err
	}
	f.suffix, f.part = suffix, p
	c.narrow(f)
	return f, c.pull(f)
}

// readOwn reads the user's file, which is often a link into a repository of dotfiles.
func (c *Config) readOwn(path string) (*File, error) {
	resolved, _, err := host.Host{Untrusted: []string{c.Workspace.Root}}.Resolve(path)
	if errors.Is(err, host.ErrUntrusted) && !host.Within(c.Workspace.Root, path) {
		// A sandbox in that repository could write it, so here it needs trust like the project's.
		resolved, err = filepath.EvalSymlinks(path)
		f, err := parse(path, resolved, "", err)
		if f != nil {
			f.exposed = true
		}
		return f, err
	} else if errors.Is(err, host.ErrUntrusted) {
		resolved, err = path, nil // paddock's own directories are masked
	}
	return parse(path, resolved, "", err)
}

// readProject returns nil if there is no such file.
func readProject(dir, root, suffix string) (*File, error) {
	for _, name := range []string{FileName, clawkName} {
		path := filepath.Join(dir, name+suffix)
		if f, err := parse(path, path, root, nil); f != nil || err != nil {
			if f != nil {
				f.Project = true
			}
			return f, err
		}
	}
	return nil, nil
}

// ReadFile reads a file that the user named.
func ReadFile(path string) (*File, error) {
	f, err := parse(path, path, "", nil)
	if f == nil && err == nil {
		return nil, msg.WithHint(fmt.Errorf("%s does not exist", path), "check the path")
	}
	return f, err
}

// parse reads the file at resolved under the name path, unless finding it failed with err.
func parse(path, resolved, root string, err error) (*File, error) {
	var content []byte
	if err == nil {
		content, err = readBounded(resolved, root, modfile.MaxSize)
	}
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Lstat(path); err != nil {
			return nil, nil
		}
	}
	if err != nil {
		return nil, msg.WithHint(fmt.Errorf("reading %s: %w", path, err), "make it a readable file of at most 1 MiB; a link must stay within its project")
	}
	parsed, err := modfile.Parse(path, content)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(content)
	return &File{File: parsed, Path: path, Digest: hex.EncodeToString(sum[:])}, nil
}

// readBounded reads a file of at most limit bytes. If path lies in root, no link leads out of root.
func readBounded(path, root string, limit int64) ([]byte, error) {
	if root == "" || !host.Within(root, path) {
		return safefs.ReadFile(os.OpenFile, path, limit)
	}
	tree, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	return safefs.ReadFile(tree.OpenFile, "."+path[len(root):], limit)
}

// pull reads the files that f names for the agent, and adds them to its digest.
func (c *Config) pull(f *File) error {
	f.pulled = map[modfile.Pos]string{}
	digest := sha256.New()
	for _, block := range f.blocks() {
		for _, s := range f.settings(block, "") {
			if !s.pulls() {
				continue
			} else if len(f.pulled) == maxPulled {
				return s.fail(fmt.Errorf("over %d files are pulled in", maxPulled), "join some of them")
			}
			content, err := c.readPulled(s)
			if err != nil {
				return err
			}
			f.pulled[s.Pos] = content
			fmt.Fprintf(digest, "%d:%s", len(content), content)
		}
	}
	if len(f.pulled) > 0 {
		f.Digest += "+" + hex.EncodeToString(digest.Sum(nil))
	}
	return nil
}

func (s Setting) pulls() bool {
	return (s.Key == modfile.Instructions || s.Key == modfile.AgentMemory) && len(s.Args) == 2
}

func (c *Config) readPulled(s Setting) (string, error) {
	path := absolute(c.host, s.dir, s.Args[1])
	content, err := c.readUsersFile(path, modfile.MaxSize)
	if err != nil {
		return "", s.fail(fmt.Errorf("reading %s: %w", msg.Escape(path), err), `name a file, or write the text itself in "quotes"`)
	}
	return string(content), nil
}

// readUsersFile reads a file that a setting names. No link that a sandbox could have made leads out of the workspace.
func (c *Config) readUsersFile(path string, limit int64) ([]byte, error) {
	for _, root := range append(c.checkouts(), c.Workspace.Root) {
		if host.Within(root, path) {
			return readBounded(path, root, limit)
		}
	}
	path, _, err := c.host.Resolve(path)
	if err != nil {
		return nil, err
	}
	return readBounded(path, c.Workspace.Root, limit)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
