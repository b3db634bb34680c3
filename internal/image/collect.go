package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/paddock-sandbox/paddock/internal/image/dockerapi"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// An Entry describes an image in the cache. It is also the JSON of `image list`, so its fields are only added to.
type Entry struct {
	ID string `json:"id"`
	// Names lead to it now.
	Names []string `json:"names"`
	// Size is that of its files.
	Size  Size      `json:"size"`
	Added time.Time `json:"added"`
	// Sandboxes have it pinned.
	Sandboxes []string `json:"sandboxes"`
}

// ShortID is enough of the ID for a person.
func (e Entry) ShortID() string { return e.ID[len(idPrefix):][:12] }

func (c Cache) names(dir string) ([]string, error) {
	entries, err := os.ReadDir(c.path(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// List returns the images, the newest first.
func (c Cache) List() ([]Entry, error) {
	entries, unreadable, err := c.list()
	for _, err := range unreadable {
		c.say("a sandbox is left out: %v", err)
	}
	return entries, err
}

func (c Cache) list() (entries []Entry, unreadable []error, err error) {
	ids, err := c.names(heldName)
	if err != nil {
		return nil, nil, err
	}
	keys, err := c.names(namesName)
	if err != nil {
		return nil, nil, err
	}
	names, users := map[string][]string{}, map[string][]string{}
	for _, key := range keys {
		if l, err := readJSON[label](c.path(namesName, key)); err == nil {
			names[l.ID] = append(names[l.ID], string(l.Name))
		}
	}
	boxes, unreadable := c.Store.Sandboxes()
	for _, box := range boxes {
		for _, pin := range box.Record.Images {
			users[pin.ID] = append(users[pin.ID], box.ID.String())
		}
	}
	sorted := func(list []string) []string {
		return append([]string{}, slices.Compact(slices.Sorted(slices.Values(list)))...)
	}
	entries = []Entry{}
	for _, id := range ids {
		if id = idPrefix + id; isID(id) {
			a, _ := readJSON[about](filepath.Join(c.dirOf(id), aboutName)) // gc must see a damaged one too
			entries = append(entries, Entry{id, sorted(names[id]), Size(a.Size), a.Added, sorted(users[id])})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(b.Added.Compare(a.Added), cmp.Compare(a.ID, b.ID)) })
	return entries, unreadable, nil
}

// Collect removes the images that no sandbox has pinned and no process has open, and what broken fetches left.
// The default image stays, unless all is set.
func (c Cache) Collect(ctx context.Context, all bool) (removed []Entry, err error) {
	trash, err := c.claim(ctx, rand.Text())
	if err != nil {
		return nil, err
	}
	defer trash.Close()
	removed, err = c.discardImages(trash.Name(), all)
	for _, e := range removed {
		if _, err := os.Stat(filepath.Join(trash.Name(), e.ID, derivedName, archivedName)); err == nil {
			c.discardCopy(ctx, engineName(e.ID))
		}
	}
	works, workErr := c.names(workName)
	for _, name := range works {
		if work, err := lock(c.path(workName, name), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			workErr = errors.Join(workErr, os.Rename(work.Name(), filepath.Join(trash.Name(), "work-"+name)), work.Close())
		}
	}
	return removed, errors.Join(err, workErr, os.RemoveAll(trash.Name()))
}

// discardCopy removes what the engine loaded from an Archive. The engine refuses while a container is on it.
func (c Cache) discardCopy(ctx context.Context, name string) {
	client, err := dockerapi.Connect(ctx, c.Host)
	if err == nil {
		defer client.Close()
		err = client.RemoveImage(ctx, name)
	}
	if err != nil && !errors.Is(err, dockerapi.ErrNotFound) {
		c.say("the engine may still have %s: %v", name, err)
	}
}

func (c Cache) discardImages(trash string, all bool) (removed []Entry, err error) {
	// A pin is written while its image is held. So the records are read after the locks are taken.
	ids, err := c.names(heldName)
	if err != nil {
		return nil, err
	}
	idle := map[string]bool{}
	for _, id := range ids {
		if dir, err := lock(c.dirOf(id), unix.LOCK_EX|unix.LOCK_NB); err == nil {
			defer dir.Close()
			idle[idPrefix+id] = true
		}
	}
	entries, unreadable, err := c.list()
	if err != nil {
		return nil, err
	} else if len(unreadable) > 0 {
		return nil, msg.WithHint(fmt.Errorf("no image was removed, as a sandbox may use any: %w", unreadable[0]), msg.Hint(unreadable[0]))
	}
	for _, e := range entries {
		if !idle[e.ID] || len(e.Sandboxes) > 0 || !all && slices.Contains(e.Names, defaultName) {
			continue
		}
		for _, name := range e.Names {
			_ = os.Remove(c.path(namesName, key(name))) // a label that leads nowhere does no harm
		}
		if err := os.Rename(c.dirOf(e.ID), filepath.Join(trash, e.ID)); err != nil {
			return removed, err
		}
		removed = append(removed, e)
	}
	return removed, nil
}
