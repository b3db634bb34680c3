package settings

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config"
	"github.com/paddock-sandbox/paddock/internal/config/modfile"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/state/audit"
	"github.com/paddock-sandbox/paddock/internal/state/store"
)

// AddProjectRules is like AddRules, but saves the rules for every sandbox and ticket of the project.
func (m Manager) AddProjectRules(rules []policy.Rule) error {
	who, err := config.Identify(m.Host, m.Store, m.Request.Dir, m.Request.Sandbox)
	if err != nil {
		return err
	}
	root := who.Projects()[0]
	notices, err := m.saveProjectRules(root, rules)
	if err != nil {
		return err
	}
	for _, notice := range notices {
		m.notifyf("the project %s: %s", root, notice)
	}
	// The sandbox's own rules are a higher layer, so they win wherever both match.
	own, err := config.PolicyLayer(modfile.Block{Entries: who.Rules})
	for _, rule := range rules {
		for _, other := range own.Rules {
			if other.Action != rule.Action && (other.String() == rule.String() || overrides(other, rule)) {
				m.notifyf("in %s, %s still decides; to end that: paddock net remove %s", who.ID, formatRule(other), m.ruleArguments(other))
			}
		}
	}
	return err
}

// AllowForProjectOf saves a rule for the project of box, on behalf of the menu. It prints nothing, because a command has
// the terminal.
func (m Manager) AllowForProjectOf(box store.Sandbox, target string) error {
	rule, err := policy.ParseRule(policy.Allow, target)
	if err != nil {
		return err
	}
	m.Request = config.Request{Dir: string(box.Record.Workspace), Sandbox: box.ID.String()}
	if err := m.checkLiftsNoDeny(rule); err != nil {
		return err
	}
	var warnings []string
	m.Notify = func(line string) { warnings = append(warnings, line) }
	root := store.ProjectsOf(string(box.Record.Workspace), box.Record.Ticket)[0]
	if _, err := m.saveProjectRules(root, []policy.Rule{rule}); err != nil {
		return err
	}
	if len(warnings) > 0 {
		return errors.New("saved, but " + strings.Join(warnings, "; "))
	}
	return nil
}

// checkLiftsNoDeny fails if the rule, as a higher layer, would outrank a deny rule for a part of its host. The sandbox
// chooses what the menu lists, so it could get itself refused on one port in order to have a path on another opened.
func (m Manager) checkLiftsNoDeny(rule policy.Rule) error {
	cfg, err := m.loadConfig()
	if err != nil {
		return err
	}
	layers, err := m.ruleLayers(context.Background(), cfg)
	if err != nil {
		return err
	}
	for _, layer := range layers {
		if denies := overridingRules(rule, layer.Rules); len(denies) > 0 {
			return fmt.Errorf("not saved, since it would override %s", formatRule(denies[0]))
		}
	}
	return nil
}

// saveProjectRules saves rules for the project at root, puts them in force, and says what it did with each.
func (m Manager) saveProjectRules(root string, rules []policy.Rule) (notices []string, err error) {
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].Origin = config.LayerEdits + " " + rules[i].Action.String() + " --project"
	}
	var events []audit.Event
	err = m.Store.UpdateProjectRules(root, func(saved []modfile.Entry) []modfile.Entry {
		saved, notices, events = withRules(saved, rules, config.LayerProjectEdits)
		return saved
	})
	if err != nil {
		return nil, err
	}
	m.propagate(ruleChange{project: root, events: events, openConfirmed: slices.ContainsFunc(rules, policy.Rule.IsOpen)})
	return notices, nil
}

// RemoveProjectRules removes rules that AddProjectRules saved. If one of them was not saved that way, it removes none.
func (m Manager) RemoveProjectRules(ctx context.Context, rules []policy.Rule) error {
	c, err := m.loadConfig()
	if err != nil {
		return err
	}
	for _, rule := range rules {
		if !savedForProject(c, rule) {
			return m.notRemovableError(ctx, c, rule)
		}
	}
	return m.removeProjectRules(c, rules)
}

func savedForProject(c *config.Config, rule policy.Rule) bool {
	return indexOfRule(c.ProjectRules, rule) >= 0
}

// removeProjectRules removes rules from each of the sandbox's projects that has them.
func (m Manager) removeProjectRules(c *config.Config, rules []policy.Rule) error {
	if len(rules) == 0 {
		return nil
	}
	for _, root := range c.Projects() {
		var events []audit.Event
		err := m.Store.UpdateProjectRules(root, func(saved []modfile.Entry) []modfile.Entry {
			saved, events = withoutRules(saved, rules, config.LayerProjectEdits)
			return saved
		})
		if err != nil {
			return err
		}
		m.propagate(ruleChange{project: root, events: events})
		for _, e := range events {
			m.notifyf("the project %s: removed the rule for %s", root, e.Rule)
		}
	}
	return nil
}
