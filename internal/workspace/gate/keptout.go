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
	keptOut := KeptOut{Hidden: g.special.with(flagHidden), Altered: g.special.with(flagAltered)}
	g.settingsMu.RLock()
	defer g.settingsMu.RUnlock()
	for _, lent := range g.settings.Loans {
		switch lent.Kind {
		case loanPrivate:
			keptOut.Own = append(keptOut.Own, string(lent.Path))
		case loanMissing:
			keptOut.Missing = append(keptOut.Missing, string(lent.Path))
		}
	}
	slices.Sort(keptOut.Own)
	slices.Sort(keptOut.Missing)
	return keptOut
}

// reportKeptOut tells the user what is kept out. Missing directories are reported at every start, and the rest only
// when it has changed.
func (g *Gate) reportKeptOut() {
	keptOut := g.KeptOut()
	if len(keptOut.Missing) > 0 {
		g.notes.add("too large to copy, and no overlay can show it here, so missing inside: %s\n  --share PATH shows a directory as it is", summarizePaths(keptOut.Missing))
	}
	if own := fingerprint(keptOut.Own); len(keptOut.Own) > 0 && own != g.settings.ReportedPrivate {
		g.notes.add("no overlay can show these here, so the sandbox has its own, which start empty: %s", summarizePaths(keptOut.Own))
		g.settings.ReportedPrivate = own
	}
	told := fingerprint(keptOut.Hidden, keptOut.Altered)
	switch {
	case told == g.settings.ReportedHidden:
	case len(keptOut.Hidden) > 0 && len(keptOut.Altered) > 0:
		g.notes.add("kept out of the sandbox: %s; and the secrets in %s", summarizePaths(keptOut.Hidden), summarizePaths(keptOut.Altered))
	case len(keptOut.Hidden) > 0:
		g.notes.add("kept out of the sandbox: %s", summarizePaths(keptOut.Hidden))
	case len(keptOut.Altered) > 0:
		g.notes.add("kept out of the sandbox: the secrets in %s", summarizePaths(keptOut.Altered))
	}
	g.settings.ReportedHidden = told
}
