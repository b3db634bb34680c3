package settings

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

// A Login describes a credential that an agent has saved, and that paddock serves from where it is.
type Login struct {
	Title string `json:"title"`
	// Store says where it is kept.
	Store string `json:"store"`
	// Accepted is true if the user has agreed to its use.
	Accepted bool `json:"accepted"`
	// Sandbox is set for a login that was made inside, and serves only that sandbox.
	Sandbox string `json:"sandbox,omitempty"`
}

// ImportLogin lets all sandboxes use an agent's login, and all else that the agent could take along. It copies
// nothing. It also moves any login out of the home of the selected sandbox.
func (m Manager) ImportLogin(name string) error {
	profile, ok := agent.Lookup(name, m.declaredAgents()...)
	if !ok {
		return msg.WithHint(errors.New("that is not the name of an agent"), "give a name such as claude or codex")
	}
	if err := m.moveLoginsOut(); err != nil {
		return err
	}
	logins, notices := profile.HostLogins(m.guardedHost())
	for _, notice := range notices {
		m.Notify(notice)
	}
	accepted, err := m.acceptOffers(profile)
	if err != nil || len(logins) > 0 {
		return err
	}
	missing := fmt.Errorf("%s has no login on this machine that paddock can read", profile.Title)
	next := "store a key with paddock auth set " + name
	if profile.LoginCommand() != "" {
		next = "run " + profile.LoginCommand() + " and import again, or " + next
	}
	if accepted > 0 {
		m.notifyf("%v; if you need one, %s", missing, next)
		return nil
	}
	return msg.WithHint(missing, next)
}

func (m Manager) moveLoginsOut() error {
	if !m.hasSandbox() {
		return nil
	}
	c, err := m.loadConfig()
	if err != nil {
		return err
	}
	notices, err := c.MoveLoginsOut(true)
	for _, notice := range notices {
		m.Notify(notice)
	}
	return err
}

// logins returns a row for each login on the host, and for each that was moved out of a sandbox.
func (m Manager) logins() (rows []Key, err error) {
	h := m.guardedHost()
	for _, profile := range agent.All() {
		answers, err := m.Store.Answers(profile.Name)
		if err != nil {
			return nil, err
		}
		add := func(l agent.LoginStatus, accepted bool, sandbox string) {
			login := &Login{Title: l.Title, Store: l.Store, Accepted: accepted, Sandbox: sandbox}
			rows = append(rows, Key{Name: profile.Name + " login", Agents: []string{profile.Name}, Login: login})
		}
		onHost, _ := profile.HostLogins(h) // A start and an import say what cannot be read.
		for _, l := range onHost {
			add(l, answers[l.Offer.Key], "")
		}
		for _, id := range m.Store.SandboxIDs() {
			_, dir := m.Store.LoginDirs(id)
			for _, l := range profile.MovedLogins(h, dir) {
				add(l, true, id.String())
			}
		}
	}
	return rows, nil
}

// removeMovedLogins removes the agents' logins that were moved out of sandboxes, and says what it removed.
func (m Manager) removeMovedLogins(profiles ...agent.Profile) (cleared []string, err error) {
	var sandboxes []string
	for _, id := range m.Store.SandboxIDs() {
		_, dir := m.Store.LoginDirs(id)
		for _, profile := range profiles {
			found, removeErr := profile.RemoveMovedLogins(dir)
			err = errors.Join(err, removeErr)
			if found {
				sandboxes = append(sandboxes, id.String())
			}
		}
	}
	if len(sandboxes) > 0 {
		cleared = []string{"the logins made in " + strings.Join(slices.Compact(sandboxes), " and ")}
	}
	return cleared, err
}

// forgetAgent removes the user's answers for an agent and its moved logins, and says what it removed. It never touches
// the agent's own login. It does nothing if name is not an agent's.
func (m Manager) forgetAgent(name string) ([]string, error) {
	profile, ok := agent.Lookup(name)
	if !ok {
		return nil, nil
	}
	cleared, removeErr := m.removeMovedLogins(profile)
	forgotten, err := m.Store.ForgetAnswers(name)
	if forgotten {
		cleared = append(cleared, "your answers for "+name)
	}
	return cleared, errors.Join(removeErr, err)
}
