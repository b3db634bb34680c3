package gate

import (
	"slices"
)

// KeptOut is what a sandbox does not get as the user has it. The paths are from the workspace's top.
type KeptOut struct {
	// Hidden are absent, and Altered show stand-ins or their committed content.
	Hidden, Altered []string
	// Own are dependency and build directories that are the sandbox's own, and Missing other directories that could not be lent.
	Own, Missing []string
}

// KeptOut lists those now.
func (g *Gate) KeptOut() KeptOut {
	k := KeptOut{Hidden: g.special.with(hidden), Altered: g.special.with(altered)}
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	for _, l := range g.settings.Loans {
		switch l.Kind {
		case private:
			k.Own = append(k.Own, string(l.Path))
		case missing:
			k.Missing = append(k.Missing, string(l.Path))
		}
	}
	slices.Sort(k.Own)
	slices.Sort(k.Missing)
	return k
}

// tellKeptOut says what is kept out if that has changed, and at every start what is missing.
func (g *Gate) tellKeptOut() {
	k := g.KeptOut()
	if len(k.Missing) > 0 {
		g.notes.add("too large to copy, and no overlay can show it here, so missing inside: %s\n  --share PATH shows a directory as it is", nameSome(k.Missing))
	}
	if own := fingerprint(k.Own); len(k.Own) > 0 && own != g.settings.ToldOwn {
		g.notes.add("no overlay can show these here, so the sandbox has its own, which start empty: %s", nameSome(k.Own))
		g.settings.ToldOwn = own
	}
	told := fingerprint(k.Hidden, k.Altered)
	switch {
	case told == g.settings.Told:
	case len(k.Hidden) > 0 && len(k.Altered) > 0:
		g.notes.add("kept out of the sandbox: %s; and the secrets in %s", nameSome(k.Hidden), nameSome(k.Altered))
	case len(k.Hidden) > 0:
		g.notes.add("kept out of the sandbox: %s", nameSome(k.Hidden))
	case len(k.Altered) > 0:
		g.notes.add("kept out of the sandbox: the secrets in %s", nameSome(k.Altered))
	}
	g.settings.Told = told
}
