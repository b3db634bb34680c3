package git

import (
	"slices"
	"strings"
)

// A settingPolicy decides which of the sandbox's changes to one config file may land.
type settingPolicy struct {
	*gitDirPair
	file string
	// ours and theirs hold the user's and the sandbox's settings. As in groupSettings, each value ends in a NUL.
	ours, theirs map[string]string
	// everywhere holds the user's settings from all scopes and includes. userRemotes fills it on first use.
	everywhere map[string]string
	// branches holds the sandbox's refs. branchIsDeleted fills it on first use.
	branches map[string]string
}

// mayLand reports whether the sandbox's values for a key may replace the user's.
func (policy *settingPolicy) mayLand(key string) bool {
	section, subsection, name := splitConfigKey(key)
	subsection = strings.TrimPrefix(subsection, ".")
	values := splitValues(policy.theirs[key])
	each := func(ok func(string) bool) bool {
		return !slices.ContainsFunc(values, func(value string) bool { return !ok(value) })
	}
	switch {
	case key == "core.worktree":
		return false // landGitfile sets this key itself.
	case policy.opts.Open:
		return true
	case hasWord(" core.sparsecheckout core.sparsecheckoutcone index.sparse ", key):
		return each(isBoolean)
	case policy.file != "config":
		return false
	case key == "extensions.worktreeconfig":
		// With this extension on, core.bare and core.worktree would apply to every worktree, so neither may be set.
		setsEither := isTrue(LastValue(policy.userSettings(), "core.bare")) || policy.ours["core.worktree"] != ""
		return policy.theirs[key] == "true\x00" && !setsEither
	case section == "remote" && name == "url":
		return policy.isSandboxRemote(subsection) && len(values) <= 1 && each(isPlainURL)
	case section == "remote" && name == "fetch":
		urlKey := "remote." + subsection + ".url"
		isNew := policy.ours[urlKey] == "" && policy.mayLand(urlKey) && policy.theirs[urlKey] != ""
		isRemoved := policy.ours[urlKey] == "" && len(values) == 0
		return (isNew || policy.ownsRemote(subsection) || isRemoved) &&
			each(func(value string) bool { return isTrackingRefspec(value, subsection) })
	case section == "branch" && subsection != "":
		return policy.mayLandBranch(subsection, name, values)
	case section == "submodule" && subsection != "" && name == "active":
		return each(isBoolean)
	case section == "submodule" && subsection != "" && name == "url":
		return len(values) == 0 || (policy.ours[key] == "" && each(isPlainURL))
	case hasWord(" remote branch submodule extensions ", section) || key == "core.bare" || key == "core.repositoryformatversion":
		return false
	}
	// Other harmless settings land only in a repository that the sandbox created.
	madeBySandbox := policy.record.get(tableFacts, factMadeBySandbox) != ""
	return madeBySandbox && len(values) > 0 && each(func(value string) bool { return Harmless(Setting{key, value}) })
}

// ownsRemote reports whether a remote came from the sandbox, and still has the URL that the sandbox gave it.
func (policy *settingPolicy) ownsRemote(name string) bool {
	url := policy.record.get(tableRemotes, name)
	return url != "" && url == policy.ours["remote."+name+".url"]
}

// userRemotes returns the remotes that the user's own settings, in any scope, define or push to.
func (policy *settingPolicy) userRemotes() map[string]bool {
	if policy.everywhere == nil {
		policy.everywhere = groupSettings(newConfigWalk(policy.opts).settingsOf(policy.path))
	}
	remotes := map[string]bool{}
	for key, grouped := range policy.everywhere {
		section, subsection, name := splitConfigKey(key)
		isBranchRemote := section == "branch" && (name == "remote" || name == "pushremote")
		if section == "remote" && subsection != "" {
			remotes[subsection[1:]] = true
		} else if key == "remote.pushdefault" || isBranchRemote {
			for _, value := range splitValues(grouped) {
				remotes[value] = true
			}
		}
	}
	for name := range remotes {
		if name == "." || policy.ownsRemote(name) {
			delete(remotes, name)
		}
	}
	return remotes
}

// isSandboxRemote reports whether the sandbox may set the URL of a remote. It may only if the user's git would never
// push there without being told to.
func (policy *settingPolicy) isSandboxRemote(name string) bool {
	if policy.ownsRemote(name) {
		return true
	}
	remotes := policy.userRemotes()
	// An http.extraHeader that applies to every server is usually a token, and `git fetch --all` would send it to the
	// new remote.
	if policy.everywhere["http.extraheader"] != "" {
		return false
	}
	// A branch with no upstream is pushed to origin.
	return isPlainWord(name) && !remotes[name] && (name != "origin" || len(remotes) == 0)
}

// mayLandBranch reports whether a change to branch.BRANCH.NAME may land. A branch may get an upstream if it has none,
// and may lose its settings once it is deleted.
func (policy *settingPolicy) mayLandBranch(branch, name string, values []string) bool {
	prefix := "branch." + branch + "."
	if !hasWord(" remote merge rebase description ", name) || len(values) > 1 {
		return false
	}
	if len(values) == 0 {
		remote := strings.TrimSuffix(policy.ours[prefix+"remote"], "\x00")
		return name == "description" || policy.ownsRemote(remote) || policy.branchIsDeleted(branch)
	}
	if name == "description" || name == "rebase" {
		return name == "description" || isBoolean(values[0])
	}
	remote := strings.TrimSuffix(policy.theirs[prefix+"remote"], "\x00")
	remotes := policy.userRemotes()
	// A plain `git push` must keep going where it went before. If the user has a remote, an upstream on a remote of the
	// sandbox's would redirect the push. So would an upstream on another of the user's remotes, which may be public.
	isDefault := remote == "origin" || len(remotes) == 1 || policy.everywhere["remote.pushdefault"] != ""
	isUsersDefault := remotes[remote] && isPlainWord(remote) && isDefault
	keepsPushTarget := remote == "." || isUsersDefault || (len(remotes) == 0 && policy.comesFromSandbox(remote))
	pushesUpstream := slices.ContainsFunc(splitValues(policy.everywhere["push.default"]), func(value string) bool { return hasWord(" upstream tracking ", value) })
	merge := policy.theirs[prefix+"merge"]
	if pushesUpstream && merge != "" && merge != branchPrefix+branch+"\x00" {
		return false
	}
	return keepsPushTarget && policy.everywhere[prefix+name] == "" && (name == "remote" || isBranchName(values[0]))
}

// comesFromSandbox reports whether the sandbox's URL for a remote has landed, or is allowed to.
func (policy *settingPolicy) comesFromSandbox(remote string) bool {
	urlKey := "remote." + remote + ".url"
	return policy.ownsRemote(remote) || (policy.theirs[urlKey] != "" && policy.mayLand(urlKey))
}

// branchIsDeleted reports whether the sandbox has no branch with this name.
func (policy *settingPolicy) branchIsDeleted(branch string) bool {
	if policy.branches == nil {
		refs, err := readRefsIn(policy.copy.dirHandle, policy.hashSize())
		if err != nil {
			return false
		}
		policy.branches = refs.values
	}
	return policy.branches[branchPrefix+branch] == ""
}

// isPlainURL reports whether a URL uses https or ssh, contains no credential, and has no part that could be mistaken
// for an option.
func isPlainURL(address string) bool {
	scheme, rest, hasScheme := strings.Cut(address, "://")
	var server string
	if hasScheme {
		server, _, _ = strings.Cut(rest, "/")
		server, _, _ = strings.Cut(server, ":")
	} else {
		// This is the scp-like form, [USER@]HOST:PATH.
		var found bool
		server, rest, found = strings.Cut(address, ":")
		if !found || strings.HasPrefix(rest, ":") || strings.HasPrefix(rest, "-") {
			return false
		}
	}
	user, name, hasUser := strings.Cut(server, "@")
	validScheme := !hasScheme || scheme == "https" || scheme == "ssh"
	validServer := isPlainWord(user) && (!hasUser || isPlainWord(name))
	// The "x" lets the path be empty, or start with any of the allowed characters.
	validPath := isPlainWord("x" + strings.NewReplacer("/", "", ":", "", "@", "", "~", "", "+", "").Replace(rest))
	return validScheme && validServer && validPath && !HasCredential(Setting{"remote.origin.url", address})
}

// isTrackingRefspec reports whether a fetch with this refspec updates only the remote's own remote-tracking branches.
func isTrackingRefspec(refspec, remote string) bool {
	from, to, _ := strings.Cut(strings.ReplaceAll(strings.TrimPrefix(refspec, "+"), "*", "x"), ":")
	return IsRefName(from) && IsRefName(to) && strings.HasPrefix(to, "refs/remotes/"+remote+"/")
}
