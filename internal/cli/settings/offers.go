package settings

import (
	"github.com/paddock-sandbox/paddock/internal/agent"
	"github.com/paddock-sandbox/paddock/internal/config"
)

// acceptOffers accepts and lists all of an agent's offers, and returns how many there are.
func (m Manager) acceptOffers(profile agent.Profile) (int, error) {
	// Outside a project, there are only the offers that hold for all of them.
	identity, err := config.Identify(m.Host, m.Store, m.Request.Dir, m.Request.Sandbox)
	if err == nil {
		profile = profile.InProject(identity.Workspace.Root, identity.Workspace.Dir, identity.Workspace.GitDirs)
	}
	offers := profile.Offers(m.guardedHost())
	if len(offers) == 0 {
		return 0, nil
	}
	var keys []string
	for _, offer := range offers {
		keys = append(keys, offer.Key)
	}
	if err := m.Store.Answer(profile.Name, keys, true); err != nil {
		return 0, err
	}
	m.Notify(agent.ListOffers("for "+profile.Title+", in all your sandboxes, paddock will:", offers))
	return len(offers), nil
}
