package gate

import "slices"

// KeptOut lists the paths that the sandbox does not see as the user has them. They are relative to the workspace's root.
type KeptOut struct {
	// Hidden paths are absent. Altered paths show stand-ins or their committed content.
	Hidden, Altered []string
	// Own and Missing are large directories that could not be lent. Own lists the dependency and build directories, of
	// which the sandbox has a private version. Missing lists the others.
	Own, Missing []string
}

// KeptOut returns the paths that are currently kept out of the sandbox.
func (g *Gate) KeptOut() KeptOut {
	k := KeptOut{Hidden: g.special.with(flagHidden), Altered: g.special.with(flagAltered)}
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	for _, l := range g.settings.Loans {
		switch l.Kind {
		case loanPrivate:
			k.Own = append(k.Own, string(l.Path))
		case loanMissing:
			k.Missing = append(k.Missing, string(l.Path))
		}
	}
	slices.Sort(k.Own)
	slices.Sort(k.Missing)
	return k
}

// reportKeptOut tells the user what is kept out. Missing directories are reported at every start, and the rest only
// when it has changed.
func (g *Gate) reportKeptOut() {
	k := g.KeptOut()
	if len(k.Missing) > 0 {
		g.notes.add("too large to copy, and no overlay can show it here, so missing inside: %s\n  --share PATH shows a directory as it is", summarizePaths(k.Missing))
	}
	if own := fingerprint(k.Own); len(k.Own) > 0 && own != g.settings.ReportedPrivate {
		g.notes.add("no overlay can show these here, so the sandbox has its own, which start empty: %s", summarizePaths(k.Own))
		g.settings.ReportedPrivate = own
	}
	told := fingerprint(k.Hidden, k.Altered)
	switch {
	case told == g.settings.ReportedHidden:
	case len(k.Hidden) > 0 && len(k.Altered) > 0:
		g.notes.add("kept out of the sandbox: %s; and the secrets in %s", summarizePaths(k.Hidden), summarizePaths(k.Altered))
	case len(k.Hidden) > 0:
		g.notes.add("kept out of the sandbox: %s", summarizePaths(k.Hidden))
	case len(k.Altered) > 0:
		g.notes.add("kept out of the sandbox: the secrets in %s", summarizePaths(k.Altered))
	}
	g.settings.ReportedHidden = told
}
