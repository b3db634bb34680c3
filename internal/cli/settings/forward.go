package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/sandbox"
	"github.com/paddock-sandbox/paddock/internal/sandbox/supervisor"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Forward is a port that is published, or will be.
type Forward struct {
	supervisor.Forward
	// Open says that it answers now.
	Open bool   `json:"open"`
	From string `json:"from"`
}

// A forwardEdit is one word of `paddock forward`. For auto and no-auto the ports are zero, so either replaces the other.
type forwardEdit struct {
	spec.Forward
	word string
}

func parseForwardEdit(word string) (forwardEdit, error) {
	if _, ok := config.ParseAuto(word); ok {
		return forwardEdit{word: word}, nil
	}
	f, err := config.ParseForward(word)
	if err != nil {
		return forwardEdit{}, msg.WithHint(err, "write HOST[:GUEST], such as 8080:80, or auto or no-auto")
	}
	return forwardEdit{f, fmt.Sprintf("%d:%d", f.Host, f.Guest)}, nil
}

// rival reports whether a saved word is for the same port of the host.
func (e forwardEdit) rival(word string) bool {
	saved, err := parseForwardEdit(word)
	return err == nil && saved.Host == e.Host
}

// ports returns the settings that the sandbox would start with, and what it publishes now.
func (m Manager) ports() (*config.Config, []supervisor.Forward, error) {
	c, err := m.load()
	if err != nil || !c.Exists {
		return c, nil, err
	}
	box, err := m.Store.Find(c.ID)
	if err != nil {
		return nil, nil, err
	}
	c, err = config.Load(m.Host, m.Store, supervisor.Request(box, supervisor.Use{Dir: m.Request.Dir}))
	return c, supervisor.Client{Store: m.Store, Box: box}.Status(true).Forwards, err
}

// Forwards lists those that are open, and then those that are only set.
func (m Manager) Forwards() ([]Forward, error) {
	c, open, err := m.ports()
	if err != nil {
		return nil, err
	}
	all := []Forward{}
	for _, f := range open {
		all = append(all, Forward{f, true, map[bool]string{true: "auto", false: "--publish"}[f.Auto]})
	}
	for _, s := range c.Settings {
		if s.Key != modfile.Forward {
			continue
		}
		ports, err := config.ParseForward(s.Args[0])
		f := supervisor.Forward{Host: ports.Host, Guest: ports.Guest}
		if i := slices.IndexFunc(all, func(other Forward) bool { return other.Forward == f }); i >= 0 {
			all[i].From = s.Origin()
		} else if err == nil {
			all = append(all, Forward{f, false, s.Origin()})
		}
	}
	return all, nil
}

// AddForwards saves forwards, each in place of any for the same port of the host. If one cannot be had, it saves none.
func (m Manager) AddForwards(words []string) error {
	c, open, err := m.ports()
	if err != nil {
		return err
	}
	var edits []forwardEdit
	for _, word := range words {
		e, err := parseForwardEdit(word)
		if err != nil {
			return err
		}
		if e.Host != 0 && !slices.ContainsFunc(open, func(f supervisor.Forward) bool { return f.Host == e.Host }) {
			if err := sandbox.CheckPort(e.Host); err != nil {
				return msg.WithHint(fmt.Errorf("publishing port %d: %w", e.Host, err),
					fmt.Sprintf("choose a free port above 1023 on the host: paddock forward add PORT:%d", e.Guest))
			}
		}
		edits = append(edits, e)
	}
	return m.editForwards(c, "add", edits, func(saved []string, e forwardEdit) []string {
		return append(slices.DeleteFunc(saved, e.rival), e.word)
	})
}

// RemoveForwards takes back saved forwards, which the host's port alone can name. If one is not saved, it removes none.
func (m Manager) RemoveForwards(words []string) error {
	c, _, err := m.ports()
	if err != nil {
		return err
	}
	var edits []forwardEdit
	for _, word := range words {
		e, err := parseForwardEdit(word)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(c.SavedForwards, e.rival)
		if i < 0 || word != fmt.Sprint(e.Host) && c.SavedForwards[i] != e.word {
			return m.notSaved(e, word)
		}
		e.word = c.SavedForwards[i]
		edits = append(edits, e)
	}
	return m.editForwards(c, "remove", edits, func(saved []string, e forwardEdit) []string { return slices.DeleteFunc(saved, e.rival) })
}

func (m Manager) notSaved(e forwardEdit, word string) error {
	all, _ := m.Forwards() // they only make the message better
	next := "paddock forward list shows what is published"
	switch i := slices.IndexFunc(all, func(f Forward) bool { return f.Host == e.Host }); {
	case word == "auto" || i >= 0 && all[i].Auto:
		next = "to publish no server by itself: paddock forward add no-auto"
	case i < 0 || all[i].From == config.LayerForwards:
	case all[i].From == "--publish":
		next = "it was given by -p, which holds until paddock down"
	default:
		next = "take it out of " + all[i].From
	}
	return msg.WithHint(fmt.Errorf("%s was not saved by paddock forward add", msg.Clip(word)), next)
}

// editForwards saves edits and has a running sandbox follow them. If that fails, it takes them back.
func (m Manager) editForwards(c *config.Config, action string, edits []forwardEdit, apply func([]string, forwardEdit) []string) error {
	edited := func(saved []string) []string {
		saved = slices.Clone(saved)
		for _, e := range edits {
			saved = apply(saved, e)
		}
		return saved
	}
	// Taking one away is how a clash is mended.
	adding := action == "add"
	if err := c.CheckForwards(edited(c.SavedForwards)); adding && err != nil {
		return err
	}
	box, err := c.Open(m.Store)
	if err != nil {
		return err
	} else if !c.Exists && m.Request.Sandbox != "" {
		m.say("made the sandbox %s, for %s", box.ID, c.Workspace.Root)
	}
	var before []string
	if err := box.Update(func(r *store.Record) error { before, r.Forwards = r.Forwards, edited(r.Forwards); return nil }); err != nil {
		return err
	}
	failure := supervisor.Client{Store: m.Store, Box: box, Notify: m.Notify}.Reload(false)
	if failure != nil && adding {
		return cmp.Or(box.Update(func(r *store.Record) error {
			for _, e := range edits {
				r.Forwards = slices.DeleteFunc(r.Forwards, e.rival)
				if i := slices.IndexFunc(before, e.rival); i >= 0 {
					r.Forwards = append(r.Forwards, before[i])
				}
			}
			return nil
		}), failure)
	}
	var events []audit.Event
	for _, e := range edits {
		m.say("%s: %s %s", box.ID, map[bool]string{true: "added", false: "removed"}[adding], e.word)
		events = append(events, audit.RuleChange(action, e.word, config.LayerForwards))
	}
	return errors.Join(failure, audit.Append(box.Dir, events...))
}
