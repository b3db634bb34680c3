package github

import (
	"slices"
	"strings"

	"github.com/vektah/gqlparser/v2/ast"
)

// A place says what a selection's fields belong to. In GitHub's graph, a repository leads to its owner and the owner to
// all other repositories, so it is not enough to check where a query starts.
type place uint8

const (
	// atRoot is the top of a query or a mutation.
	atRoot place = iota
	// inRepository is a granted repository, or something that it holds.
	inRepository
	// outside is a person, another repository or a project. Only what names it can be read.
	outside
	// inSchema is the description of the API itself, which is public.
	inSchema
)

const (
	// innerEdges are the fields that lead from one part of a repository to another.
	innerEdges = "nodes edges node pageInfo issue issues pullRequest pullRequests issueOrPullRequest comment comments commentEdge" +
		" labelable assignable subject thread reviews latestReviews reviewRequests reviewThreads reactionGroups label labels" +
		" milestone milestones issueType subIssuesSummary files commits commit authors mergeCommit potentialMergeCommit" +
		" autoMergeRequest statusCheckRollup contexts checkRunCountsByState statusContextCountsByState checkSuite workflowRun workflow" +
		" ref refs baseRef headRef defaultBranchRef branchProtectionRule compare target object entries release releases latestRelease" +
		" issueTemplates pullRequestTemplates licenseInfo primaryLanguage languages projectCards projectItems"
	// outerEdges are the fields that lead out of a repository.
	outerEdges = "owner author user users assignees assignedActors assignableUsers suggestedActors mergedBy enabledBy requestedReviewer" +
		" repository parent templateRepository headRepository headRepositoryOwner closingIssuesReferences" +
		" closedByPullRequestsReferences subIssues blockedBy blocking project column fieldValueByName"
	// outerFields are all that can be read outside.
	outerFields = "__typename nodes totalCount pageInfo hasNextPage endCursor id databaseId login name slug number title state url" +
		" optionId organization owner repository nameWithOwner description sshUrl isPrivate viewerPermission defaultBranchRef" +
		" hasIssuesEnabled hasWikiEnabled mergeCommitAllowed rebaseMergeAllowed squashMergeAllowed"
)

func hasWord(list, word string) bool { return slices.Contains(strings.Fields(list), word) }

// follow returns the place that a field below the root leads to. It reports false if the field must not be read.
func follow(from place, field *ast.Field) (place, bool) {
	switch {
	case from == inSchema:
		return inSchema, true
	case from == outside:
		// Any other argument could look something up by its name.
		looksUp := slices.ContainsFunc(field.Arguments, func(a *ast.Argument) bool { return !hasWord("first last after before", a.Name) })
		return outside, hasWord(outerFields, field.Name) && !looksUp
	case len(field.SelectionSet) == 0:
		return inRepository, field.Name != "tempCloneToken"
	case hasWord(innerEdges, field.Name):
		return inRepository, true
	}
	return outside, hasWord(outerEdges, field.Name)
}

// mutationTarget returns the field of a mutation's input that holds the ID of what it changes, or "" if the mutation is
// not allowed. As in the REST API, none of these moves a branch or approves a pull request.
func mutationTarget(mutation string) string {
	switch mutation {
	case "createPullRequest", "createIssue":
		return "repositoryId"
	case "updatePullRequest", "closePullRequest", "reopenPullRequest", "markPullRequestReadyForReview", "convertPullRequestToDraft",
		"requestReviews":
		return "pullRequestId"
	case "closeIssue", "reopenIssue":
		return "issueId"
	case "updateIssue", "updateIssueComment":
		return "id"
	case "addComment":
		return "subjectId"
	case "addLabelsToLabelable", "removeLabelsFromLabelable":
		return "labelableId"
	case "replaceActorsForAssignable":
		return "assignableId"
	case "addPullRequestReviewThreadReply":
		return "pullRequestReviewThreadId"
	}
	return ""
}

// searchedRepositories returns the repositories that a search is limited to. It returns none if the search could also
// find something elsewhere.
func searchedRepositories(search string) (repositories []string) {
	parts := strings.Split(search, `"`)
	if len(parts)%2 == 0 || strings.Contains(search, `\`) || strings.Contains(search, "-(") {
		return nil
	}
	// Quoted text is only searched for, so a qualifier in it limits nothing.
	for i := 1; i < len(parts); i += 2 {
		parts[i] = "text"
	}
	for word := range strings.SplitSeq(strings.Join(parts, ""), " ") {
		repository, limits := strings.CutPrefix(word, "repo:")
		if limits {
			repositories = append(repositories, repository)
			continue
		}
		tokens := strings.FieldsFunc(strings.ToLower(word), func(r rune) bool { return r < 'a' || r > 'z' })
		for _, token := range tokens {
			isOperator := hasWord("OR NOT", strings.ToUpper(token)) && strings.Contains(word, strings.ToUpper(token))
			isQualifier := hasWord("repo org user owner", token) && strings.Contains(strings.ToLower(word), token+":")
			if isOperator || isQualifier {
				return nil
			}
		}
	}
	return repositories
}
