package git

import (
	"slices"
	"strings"
)

// syncHooks copies the user's changes to hooks and to info/attributes into the sandbox. With Options.Open, the
// sandbox's hooks also land.
func (p *gitDirPair) syncHooks() error {
	names := append(slices.Clone(p.user.hooks), attributesFile)
	if p.user.statMatches("hooks", isLinkStat) {
		names = append(names, "hooks")
	}
	ours, err := fileValues(p.user.dirHandle, names)
	if err != nil {
		return err
	}
	for name := range p.record.tables[tableUserFiles] {
		if name == "hooks" || strings.HasPrefix(name, "hooks/") {
			names = append(names, name)
		}
	}
	if p.opts.Open {
		names = append(names, p.copy.hooks...)
	}
	slices.Sort(names)
	var errs []error
	for _, name := range slices.Compact(names) {
		errs = append(errs, p.syncHook(name, ours[name]))
	}
	return pickError(errs...)
}

// syncHook syncs one file for syncHooks. ours is the value of the user's file.
func (p *gitDirPair) syncHook(name, ours string) error {
	userChanged := fileDigest(ours) != p.record.get(tableUserFiles, name)
	lands := p.opts.Open && strings.HasPrefix(name, "hooks/") && !p.user.statMatches("hooks", isLinkStat)
	if !userChanged && !lands {
		return nil
	}
	if name == "hooks" && ours != "" && p.copy.hasDir(name) {
		if err := p.copy.removeAll(name); err != nil {
			return err
		}
	}
	theirs, err := fileValue(p.copy.dirHandle, name)
	switch {
	case err != nil || theirs == ours:
	case userChanged || p.dropping:
		err = swapFile(p.copy.dirHandle, name, theirs, ours)
	case p.Land && !strings.HasPrefix(theirs, linkFile):
		err = p.landFile(name, ours, theirs)
		ours = theirs
		p.result.Changed = true
	}
	if err == nil {
		p.record.set(tableUserFiles, name, fileDigest(ours))
	}
	return err
}
