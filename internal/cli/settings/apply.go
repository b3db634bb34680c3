package settings

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/blocklist"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// The results of applying a block.
const (
	Created   = "created"
	Changed   = "changed"
	Unchanged = "unchanged"
)

// Applied says what becomes of one block.
type Applied struct {
	// Block is "policy" or "namespace".
	Block   string   `json:"block"`
	Name    string   `json:"name"`
	From    string   `json:"from"`
	Result  string   `json:"result"`
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
	// Warnings name what it does that no project's file could.
	Warnings []string `json:"warnings"`

	shelf      store.Shelf
	definition store.Definition
}

// Apply stores the policies and namespaces of files, of the *.mod files in directories, and of stdin for "-".
// It writes none of them before all have passed.
func (m Manager) Apply(ctx context.Context, paths []string, stdin io.Reader, dryRun bool) ([]*Applied, error) {
	all, err := m.readBlocks(paths, stdin)
	if err != nil {
		return nil, err
	}
	sources, err := m.check(all)
	if err != nil {
		return nil, err
	}
	for _, a := range all {
		if err := a.compare(); err != nil {
			return nil, err
		}
	}
	if dryRun {
		return all, nil
	}
	if err := m.fetch(ctx, sources); err != nil {
		return nil, err
	}
	var done change
	defer func() { m.changed(done) }()
	for _, a := range all {
		// An unchanged block is written too, as its lines may have moved.
		err := a.shelf.Update(a.Name, func(d *store.Definition, _ bool) error {
			*d = a.definition
			return nil
		})
		if err != nil {
			return nil, err
		} else if a.Result != Unchanged {
			done.events = append(done.events, changeOf("apply", a.Block, a.Name).events...)
		}
	}
	return all, nil
}

// readBlocks puts the policies first, so that no namespace is ever stored before a policy that it uses.
func (m Manager) readBlocks(paths []string, stdin io.Reader) ([]*Applied, error) {
	var policies, namespaces []*Applied
	var skipped []modfile.Pos
	for _, path := range paths {
		files, err := m.readPath(path, stdin)
		if err != nil {
			return nil, err
		}
		for _, f := range files {
			block := func(what string, shelf store.Shelf, b modfile.Block) *Applied {
				return &Applied{
					Block: what, Name: b.Name, From: b.Pos.String(), Warnings: []string{},
					shelf: shelf, definition: store.Definition{Block: b, Dir: store.Path(filepath.Dir(f.Path))},
				}
			}
			for _, b := range f.Policies {
				policies = append(policies, block("policy", m.Store.Policies(), b))
			}
			for _, b := range f.Namespaces {
				namespaces = append(namespaces, block("namespace", m.Store.Namespaces(), b))
			}
			if f.Sandbox.Pos.Line > 0 {
				skipped = append(skipped, f.Sandbox.Pos)
			}
		}
	}
	if len(policies)+len(namespaces) == 0 {
		err := errors.New("there is no policy or namespace block to apply")
		if len(skipped) > 0 {
			return nil, msg.WithHint(skipped[0].Wrap(err), "a sandbox block is not stored: it works from the project's paddock.mod, after paddock trust")
		}
		return nil, msg.WithHint(err, "write policy NAME ( ... ) or namespace NAME ( ... ); in a directory, the *.mod files are read")
	}
	for _, pos := range skipped {
		m.say("%s: the sandbox block is not stored", pos)
	}
	return append(policies, namespaces...), nil
}

func (m Manager) readPath(path string, stdin io.Reader) ([]*config.File, error) {
	if path == "-" {
		content, err := io.ReadAll(io.LimitReader(stdin, modfile.MaxSize+1))
		if err != nil {
			return nil, fmt.Errorf("reading stdin: %w", err)
		}
		parsed, err := modfile.Parse("stdin", content)
		return []*config.File{{File: parsed, Path: filepath.Join(m.Request.Dir, path)}}, err
	} else if path == "" {
		return nil, msg.WithHint(errors.New("a path is empty"), "name a file or a directory, or - for stdin")
	} else if !filepath.IsAbs(path) {
		path = filepath.Join(m.Request.Dir, path)
	}
	names := []string{""}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		entries, err := os.ReadDir(path)
		if err != nil {
			return nil, msg.WithHint(err, "check the path")
		}
		names = nil
		for _, entry := range entries {
			// Editors keep locks and backups under hidden names, and go.mod is Go's.
			if name := entry.Name(); strings.HasSuffix(name, ".mod") && name[0] != '.' && name != "go.mod" && !entry.IsDir() {
				names = append(names, name)
			}
		}
	}
	var files []*config.File
	for _, name := range names {
		f, err := config.ReadFile(filepath.Join(path, name))
		if err != nil {
			return nil, err
		}
		files = append(files, f)
	}
	return files, nil
}

// check finds any mistake in the blocks, and returns their blocklists.
func (m Manager) check(all []*Applied) (sources []policy.Source, err error) {
	own, err := m.ownFile()
	if err != nil {
		return nil, err
	}
	existing, err := definitions(m.Store.Policies(), own, policiesOf)
	if err != nil {
		return nil, err
	}
	usable := []string{policy.Default().Name}
	for _, d := range existing {
		usable = append(usable, d.Name)
		if d.kind == User && slices.ContainsFunc(all, func(a *Applied) bool { return a.Block == "policy" && a.Name == d.Name }) {
			m.say("the policy %s at %s is used in place of the stored one", d.Name, d.Pos)
		}
	}
	seen := map[string]string{}
	for _, a := range all {
		block, what := a.definition.Block, a.Block+" "+a.Name
		if first, twice := seen[what]; twice {
			return nil, msg.WithHint(block.Pos.Wrap(fmt.Errorf("the %s is also defined at %s", what, first)), "keep one of them")
		}
		seen[what] = a.From
		if a.Block == "policy" {
			usable = append(usable, a.Name)
		} else if block, err = a.checkNamespace(usable); err != nil {
			return nil, err
		}
		layer, err := config.PolicyLayer(block)
		if err != nil {
			return nil, err
		}
		sources = append(sources, layer.Sources...)
	}
	return sources, nil
}

// checkNamespace returns the namespace's blocklists, as a policy.
func (a *Applied) checkNamespace(usable []string) (lists modfile.Block, err error) {
	for _, e := range a.definition.Entries {
		switch {
		case e.Key == modfile.Source:
			lists.Entries = append(lists.Entries, e)
		case e.Key == modfile.Use && !slices.Contains(usable, e.Args[0]):
			return lists, e.Pos.Wrap(unknown("policy", e.Args[0], usable))
		case config.OwnOnly(e):
			does := "lets an agent's key go inside, or to another host"
			if e.Key == modfile.Secret && slices.ContainsFunc(e.Args[1:], func(word string) bool { return strings.EqualFold(word, "from") }) {
				does = "runs that command on your machine at every start, and sends what it prints to those hosts"
			}
			a.Warnings = append(a.Warnings, fmt.Sprintf("%s: this %s. No project's file may do that", e, does))
		}
	}
	return lists, config.CheckNamespace(a.definition.Block)
}

// compare finds the difference from what is stored.
func (a *Applied) compare() error {
	old, err := a.shelf.Get(a.Name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	a.Removed, a.Added = difference(lines(old), lines(a.definition))
	switch {
	case err != nil:
		a.Result = Created
	case len(a.Removed)+len(a.Added) > 0:
		a.Result = Changed
	default:
		a.Result = Unchanged
	}
	return nil
}

// lines spells out all that a definition means.
func lines(d store.Definition) (all []string) {
	relative := false
	for _, e := range d.Entries {
		line := e.String()
		if e.Key == modfile.Source && len(e.Args) == 1 && blocklist.Shown(e.Args[0]) != e.Args[0] {
			// The credentials in an address are not shown, but a change in them is.
			sum := sha256.Sum256([]byte(e.Args[0]))
			line = fmt.Sprintf("network deny source %s (with credentials %x)", blocklist.Shown(e.Args[0]), sum[:2])
		}
		all = append(all, line)
		path := "/"
		if (e.Key == modfile.Share || e.Key == modfile.Copy) && len(e.Args) > 0 {
			path = e.Args[0]
		} else if (e.Key == modfile.Instructions || e.Key == modfile.AgentMemory) && len(e.Args) == 2 {
			path = e.Args[1]
		}
		relative = relative || !filepath.IsAbs(path) && !strings.HasPrefix(path+"/", "~/")
	}
	if relative {
		all = append(all, "(relative paths start at "+string(d.Dir)+")")
	}
	return all
}

// difference returns the lines that only one side has. If there are none, it returns those that moved, since order counts.
func difference(before, after []string) (removed, added []string) {
	without := func(these, those []string) []string {
		count, rest := map[string]int{}, []string{}
		for _, line := range those {
			count[line]++
		}
		for _, line := range these {
			if count[line]--; count[line] < 0 {
				rest = append(rest, line)
			}
		}
		return rest
	}
	if removed, added = without(before, after), without(after, before); len(removed)+len(added) == 0 {
		for i := range before {
			if before[i] != after[i] {
				removed, added = append(removed, before[i]), append(added, after[i])
			}
		}
	}
	return removed, added
}
