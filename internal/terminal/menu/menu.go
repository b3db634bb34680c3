// Package menu is the menu that paddock shows over a running command: the hosts that were refused, which the user can
// allow, and the files in quarantine. It only turns keys into actions and drawing. Package console makes sure that those
// keys are the user's.
//
// Start reading at [Menu].
package menu

import (
	"time"

	"github.com/paddock-sandbox/paddock/internal/terminal/keys"
)

// A Refusal is a destination that the gateway has refused. Its text comes from the sandbox, and is not escaped.
type Refusal struct {
	// Target is the destination. If Allowable is set, it is also the rule that allows just that destination.
	Target string
	// Allowable is set if the only reason for the refusal is that no rule covers the destination.
	Allowable bool
	Reason    string
	Count     int
	Last      time.Time
}

// A Menu is one opening of the menu. Its lists stay as they were at the opening, so that no row can change between the
// user's look and the user's key.
type Menu struct {
	Sandbox string
	// Refusals are newest first. Quarantined holds paths.
	Refusals    []Refusal
	Quarantined []string
	// AllowForNow and AllowForProject put a rule in force. AllowForProject may be nil.
	AllowForNow, AllowForProject func(rule string) error
	// Message is shown until the next key.
	Message string
	// Ready is set once the terminal's input is known to be the user's. Until then, the menu can only be closed.
	Ready bool

	selected int
	// asking is the scope that the user has chosen and must still confirm. asked is set if the screen shows all of that
	// question.
	asking scope
	asked  bool
	// allowed holds the scope of each target that has been allowed.
	allowed map[string]scope
}

// A scope says how long a rule lasts.
type scope string

const (
	forNow     scope = "until the sandbox stops"
	forProject scope = "for the project"
)

// Press handles a key, and reports whether the menu stays open.
func (m *Menu) Press(key keys.Key) (open bool) {
	m.Message = ""
	switch {
	case key == keys.Interrupt:
		return false
	case m.asking != "":
		if key == "y" && m.asked {
			m.allow()
		}
		m.asking, m.asked = "", false
	case key == keys.Escape, key == "q":
		return false
	case !m.Ready, len(m.Refusals) == 0:
	case key == keys.Up, key == "k":
		m.selected = max(m.selected-1, 0)
	case key == keys.Down, key == "j":
		m.selected = min(m.selected+1, len(m.Refusals)-1)
	case key == "a":
		m.ask(forNow)
	case key == "p" && m.AllowForProject != nil:
		m.ask(forProject)
	}
	return true
}

func (m *Menu) ask(s scope) {
	refusal := m.Refusals[m.selected]
	if refusal.Allowable {
		m.asking = s
	} else {
		m.Message = "This cannot be allowed here: " + refusal.Reason
	}
}

func (m *Menu) allow() {
	target := m.Refusals[m.selected].Target
	apply := m.AllowForNow
	if m.asking == forProject {
		apply = m.AllowForProject
	}
	if err := apply(target); err != nil {
		m.Message = err.Error()
		return
	}
	if m.allowed == nil {
		m.allowed = map[string]scope{}
	}
	m.allowed[target] = m.asking
}
