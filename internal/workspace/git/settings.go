package git

import (
	"slices"
	"strings"
)

func isTrue(value string) bool {
	return hasWord(" true yes on 1 ", strings.ToLower(value))
}

// settingsIn returns the settings in a config file, and none if it cannot be read.
func settingsIn(dir *folder, file string) []Setting {
	content, _ := dir.text(file, maxConfigSize)
	return ParseConfig(content)
}

// userSettings returns the settings in the user's config file, which is read again only after we have changed it.
func (p *pair) userSettings() []Setting {
	if p.settings == nil {
		p.settings = settingsIn(p.user.folder, "config")
	}
	return p.settings
}

func (p *pair) isSparse() bool { return isSparse(p.common.userSettings(), p.user.folder) }

// isSparse reports whether the worktree of a git directory is a sparse checkout, given its repository's settings.
func isSparse(common []Setting, gitDir *folder) bool {
	return isTrue(LastValue(slices.Concat(common, settingsIn(gitDir, "config.worktree")), "core.sparsecheckout"))
}

// groupSettings returns the values of each key as one string, in which each value ends in a NUL.
func groupSettings(settings []Setting) map[string]string {
	lists := map[string][]string{}
	for _, s := range settings {
		lists[s.Key] = append(lists[s.Key], s.Value)
	}
	grouped := make(map[string]string, len(lists))
	for key, values := range lists {
		grouped[key] = strings.Join(values, "\x00") + "\x00"
	}
	return grouped
}

func splitValues(grouped string) []string {
	values := strings.Split(grouped, "\x00")
	return values[:len(values)-1]
}

// isFormatKey reports whether a setting describes the files of its own git directory, so that it must not travel.
func isFormatKey(key string) bool {
	return key == "extensions.objectformat" || key == "extensions.refstorage"
}

func (p *pair) syncSettings() error {
	if p.linked() {
		return firstError(p.syncWorktreePath(), p.syncConfig("config.worktree"), p.excludeAltered())
	}
	errs := []error{p.syncConfig("config"), p.syncHooks(), p.copyExcludes(), p.excludeAltered()}
	if !p.foreign {
		errs = append(errs, p.syncConfig("config.worktree"))
	}
	return firstError(errs...)
}

// maxSettingChanges bounds the keys that land in one pass, since each is an edit of the whole file.
const maxSettingChanges = 2000

// syncConfig merges a config file key by key. A key that the sandbox changed and that may not land stays private.
func (p *pair) syncConfig(file string) error {
	ourText, ourErr := p.user.text(file, maxConfigSize)
	theirText, theirErr := p.copy.text(file, maxConfigSize)
	if err := firstError(ourErr, theirErr); err != nil {
		return err
	}
	settings := ParseConfig(ourText)
	ours, theirs := groupSettings(WithoutCredentials(settings)), groupSettings(ParseConfig(theirText))
	judge := settingJudge{pair: p, file: file, ours: groupSettings(settings), theirs: theirs}
	base := map[string]string{}
	for name, value := range p.record.tables[tableSettings] {
		if key, ok := strings.CutPrefix(name, file+" "); ok {
			base[key] = value
		}
	}
	var inward []string
	var outward []change
	for _, key := range sortedKeys(base, ours, theirs) {
		switch {
		case ours[key] == theirs[key] || isFormatKey(key) || key == "core.repositoryformatversion" && ours[key] == "0\x00":
			p.record.set(tableSettings, file+" "+key, ours[key])
		case ours[key] != base[key]:
			inward = append(inward, key)
		case !p.Land && !p.dropping || judge.ours[key] != ours[key] || len(outward) == maxSettingChanges || !judge.mayLand(key):
		case p.dropping:
			inward = append(inward, key)
		default:
			outward = append(outward, change{changeSetting, p.path, file + " " + key, ours[key], theirs[key]})
		}
	}
	if len(inward) > 0 {
		err := p.copy.edit(file, func(content string) string {
			for _, key := range inward {
				content = EditConfig(content, key, splitValues(ours[key]))
			}
			return content
		})
		if err != nil {
			return err
		}
		for _, key := range inward {
			p.record.set(tableSettings, file+" "+key, ours[key])
		}
		p.result.Changed = true
	}
	return p.landSettings(file, ourText, outward)
}

func (p *pair) landSettings(file, before string, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	after := before
	for _, c := range changes {
		after = EditConfig(after, strings.TrimPrefix(c.name, file+" "), splitValues(c.new))
	}
	err := p.log.around(changes, func() error {
		return p.user.writeIf(file, after, func() bool {
			now, err := p.user.text(file, maxConfigSize)
			return err == nil && now == before
		})
	})
	if err != nil {
		return err
	}
	for _, c := range changes {
		p.record.set(tableSettings, c.name, c.new)
		if section, subsection, name := splitConfigKey(strings.TrimPrefix(c.name, file+" ")); section == "remote" && name == "url" {
			p.record.set(tableRemotes, strings.TrimPrefix(subsection, "."), c.new)
		}
	}
	p.settings, p.result.Changed = nil, true
	return nil
}

// A settingJudge decides which of the sandbox's settings land.
type settingJudge struct {
	*pair
	file         string
	ours, theirs map[string]string
	// everywhere has the user's settings from all scopes and includes, and branches the sandbox's refs, once needed.
	everywhere, branches map[string]string
}

func (j *settingJudge) mayLand(key string) bool {
	section, subsection, name := splitConfigKey(key)
	subsection = strings.TrimPrefix(subsection, ".")
	values := splitValues(j.theirs[key])
	each := func(ok func(string) bool) bool {
		return !slices.ContainsFunc(values, func(value string) bool { return !ok(value) })
	}
	switch {
	case key == "core.worktree":
		return false // We write it ourselves, when a .git file lands.
	case j.opts.Open:
		return true
	case hasWord(" core.sparsecheckout core.sparsecheckoutcone index.sparse ", key):
		return each(isBoolean)
	case j.file != "config":
		return false
	case key == "extensions.worktreeconfig":
		// With it, these two settings would apply to every worktree.
		return j.theirs[key] == "true\x00" && !isTrue(LastValue(j.userSettings(), "core.bare")) && j.ours["core.worktree"] == ""
	case section == "remote" && name == "url":
		return j.isSandboxRemote(subsection) && len(values) <= 1 && each(isPlainURL)
	case section == "remote" && name == "fetch":
		isNew := j.ours["remote."+subsection+".url"] == "" && j.mayLand("remote."+subsection+".url") && j.theirs["remote."+subsection+".url"] != ""
		return (isNew || j.ownsRemote(subsection) || j.ours["remote."+subsection+".url"] == "" && len(values) == 0) &&
			each(func(value string) bool { return isTrackingRefspec(value, subsection) })
	case section == "branch" && subsection != "":
		return j.mayLandBranch(subsection, name, values)
	case section == "submodule" && subsection != "" && name == "active":
		return each(isBoolean)
	case section == "submodule" && subsection != "" && name == "url":
		return len(values) == 0 || j.ours[key] == "" && each(isPlainURL)
	case hasWord(" remote branch submodule extensions ", section) || key == "core.bare" || key == "core.repositoryformatversion":
		return false
	}
	// The rest of what is harmless lands only in a repository that the sandbox made.
	return j.record.get(tableFacts, "made") != "" && len(values) > 0 && each(func(value string) bool { return Harmless(Setting{key, value}) })
}

func isBoolean(value string) bool {
	return hasWord(" true yes on 1 false no off 0 ", strings.ToLower(value))
}

// ownsRemote reports whether a remote still has the address that the sandbox gave it.
func (j *settingJudge) ownsRemote(name string) bool {
	url := j.record.get(tableRemotes, name)
	return url != "" && url == j.ours["remote."+name+".url"]
}

// userRemotes returns the names that the user's own settings, in any scope, define as remotes or push to.
func (j *settingJudge) userRemotes() map[string]bool {
	if j.everywhere == nil {
		j.everywhere = groupSettings(newConfigWalk(j.opts).settingsOf(j.path))
	}
	remotes := map[string]bool{}
	for key, grouped := range j.everywhere {
		section, subsection, name := splitConfigKey(key)
		if section == "remote" && subsection != "" {
			remotes[subsection[1:]] = true
		} else if key == "remote.pushdefault" || section == "branch" && (name == "remote" || name == "pushremote") {
			for _, value := range splitValues(grouped) {
				remotes[value] = true
			}
		}
	}
	for name := range remotes {
		if name == "." || j.ownsRemote(name) {
			delete(remotes, name)
		}
	}
	return remotes
}

// isSandboxRemote reports whether the sandbox may say where a remote is: no push of the user's would go there unasked.
func (j *settingJudge) isSandboxRemote(name string) bool {
	if j.ownsRemote(name) {
		return true
	}
	remotes := j.userRemotes()
	// `git fetch --all` would send a header that is meant for every server, which as a rule is a token.
	if j.everywhere["http.extraheader"] != "" {
		return false
	}
	// A branch with no upstream is pushed to origin.
	return isPlainWord(name) && !remotes[name] && (name != "origin" || len(remotes) == 0)
}

// mayLandBranch lets a branch get an upstream where it has none, and lose its settings when it has gone.
func (j *settingJudge) mayLandBranch(branch, name string, values []string) bool {
	prefix := "branch." + branch + "."
	if !hasWord(" remote merge rebase description ", name) || len(values) > 1 {
		return false
	}
	if len(values) == 0 {
		remote := strings.TrimSuffix(j.ours[prefix+"remote"], "\x00")
		return name == "description" || j.ownsRemote(remote) || j.isGone(branch)
	}
	if name == "description" || name == "rebase" {
		return name == "description" || isBoolean(values[0])
	}
	remote := strings.TrimSuffix(j.theirs[prefix+"remote"], "\x00")
	remotes := j.userRemotes()
	// A push must go where it went before. Beside a remote of the user's, one of the sandbox's would take it elsewhere,
	// and so would another of the user's, which may be a public one.
	isDefault := remote == "origin" || len(remotes) == 1 || j.everywhere["remote.pushdefault"] != ""
	known := remote == "." || remotes[remote] && isPlainWord(remote) && isDefault ||
		len(remotes) == 0 && (j.ownsRemote(remote) || j.theirs["remote."+remote+".url"] != "" && j.mayLand("remote."+remote+".url"))
	pushesUpstream := slices.ContainsFunc(splitValues(j.everywhere["push.default"]), func(value string) bool { return hasWord(" upstream tracking ", value) })
	if merge := j.theirs[prefix+"merge"]; pushesUpstream && merge != "" && merge != branchPrefix+branch+"\x00" {
		return false
	}
	return known && j.everywhere[prefix+name] == "" && (name == "remote" || isBranchName(values[0]))
}

func (j *settingJudge) isGone(branch string) bool {
	if j.branches == nil {
		refs, err := refsIn(j.copy.folder, j.hashSize())
		if err != nil {
			return false
		}
		j.branches = refs.values
	}
	return j.branches[branchPrefix+branch] == ""
}

// isPlainURL reports whether an address is https or ssh, and holds no credential and nothing that passes for an option.
func isPlainURL(address string) bool {
	scheme, rest, hasScheme := strings.Cut(address, "://")
	var server string
	if hasScheme {
		server, _, _ = strings.Cut(rest, "/")
		server, _, _ = strings.Cut(server, ":")
	} else {
		var found bool
		if server, rest, found = strings.Cut(address, ":"); !found || strings.HasPrefix(rest, ":") || strings.HasPrefix(rest, "-") {
			return false
		}
	}
	user, name, hasUser := strings.Cut(server, "@")
	return (!hasScheme || scheme == "https" || scheme == "ssh") && isPlainWord(user) && (!hasUser || isPlainWord(name)) &&
		isPlainWord("x"+strings.NewReplacer("/", "", ":", "", "@", "", "~", "", "+", "").Replace(rest)) &&
		!HasCredential(Setting{"remote.origin.url", address})
}

// isTrackingRefspec reports whether a fetch with this refspec writes only the remote's own tracking branches.
func isTrackingRefspec(refspec, remote string) bool {
	from, to, _ := strings.Cut(strings.ReplaceAll(strings.TrimPrefix(refspec, "+"), "*", "x"), ":")
	return IsRefName(from) && IsRefName(to) && strings.HasPrefix(to, "refs/remotes/"+remote+"/")
}

// syncHooks copies in each hook that the user changes, and info/attributes. With Open, the sandbox's hooks land.
func (p *pair) syncHooks() error {
	names := append(slices.Clone(p.user.hooks), attributesFile)
	if p.user.is("hooks", isLinkStat) {
		names = append(names, "hooks")
	}
	ours, err := fileValues(p.user.folder, names)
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
	return firstError(errs...)
}

func (p *pair) syncHook(name, ours string) error {
	userChanged := fileDigest(ours) != p.record.get(tableUserFiles, name)
	lands := p.opts.Open && strings.HasPrefix(name, "hooks/") && !p.user.is("hooks", isLinkStat)
	if !userChanged && !lands {
		return nil
	}
	if name == "hooks" && ours != "" && p.copy.hasDir(name) {
		if err := p.copy.removeAll(name); err != nil {
			return err
		}
	}
	theirs, err := fileValue(p.copy.folder, name)
	switch {
	case err != nil || theirs == ours:
	case userChanged || p.dropping:
		err = swapFile(p.copy.folder, name, theirs, ours)
	case p.Land && !strings.HasPrefix(theirs, linkFile):
		err = p.landFile(name, ours, theirs)
		ours, p.result.Changed = theirs, true
	}
	if err == nil {
		p.record.set(tableUserFiles, name, fileDigest(ours))
	}
	return err
}

// copyExcludes keeps the user's info/exclude as a block of the sandbox's, whose own lines stay private.
func (p *pair) copyExcludes() error {
	ours, err := p.user.text(excludeFile, maxConfigSize)
	if err != nil {
		return err
	}
	return p.copy.edit(excludeFile, func(content string) string { return setBlock(content, "user", userExcludes(ours, p.id)) })
}

// altered returns the files of the worktree that show stand-ins.
func (p *pair) altered() []string {
	var names []string
	for _, name := range p.Altered {
		if name, ok := strings.CutPrefix(name, p.topPrefix()); ok && p.top != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// excludeAltered keeps `git add -A` inside from staging a file that shows stand-ins.
func (p *pair) excludeAltered() error {
	return p.common.copy.edit(excludeFile, func(content string) string {
		return setBlock(content, "stand-ins-"+p.record.id(), excludePatterns(p.altered()))
	})
}
