// Package github keeps the user's gh login to the repositories that a [spec.Grant] names. The token itself can do all
// that the user can, so each request that carries it is compared with a list of what is allowed, and all else is refused.
//
// Start reading at [Check]. paths.go covers git and the REST API. graphql.go and fields.go cover the GraphQL API, which
// most of gh's commands use.
package github

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
	"github.com/paddock-sandbox/paddock/internal/network/policy"
	"github.com/paddock-sandbox/paddock/internal/sys/msg"
)

const (
	// PublicHost is the host of GitHub's own service.
	PublicHost = "github.com"
	// MaxBody limits a request's body that has to be read for a decision.
	MaxBody = 1 << 20
)

// isCloud reports whether GitHub runs the host itself. Its API then has a host name of its own.
func isCloud(host string) bool { return host == PublicHost || strings.HasSuffix(host, ".ghe.com") }

// Hosts returns the names at which a GitHub host serves git and its API.
func Hosts(host string) []string {
	if isCloud(host) {
		return []string{host, "api." + host}
	}
	return []string{host}
}

// TokenVariable returns the variable from which gh takes its token for a host.
func TokenVariable(host string) string {
	if isCloud(host) {
		return "GH_TOKEN"
	}
	return "GH_ENTERPRISE_TOKEN"
}

// GraphQLURL returns the address of a host's GraphQL API.
func GraphQLURL(host string) string {
	if isCloud(host) {
		return "https://api." + host + "/graphql"
	}
	return "https://" + host + "/api/graphql"
}

// TokenCommand returns the shell command that prints the user's token for a host. defaultHost is the user's GH_HOST.
func TokenCommand(host, defaultHost string) string {
	command := "gh auth token --hostname " + msg.Quote(host)
	if host == PublicHost || host == defaultHost {
		return command
	}
	// gh prints a token from these variables for any host, including one that the token is not for.
	return "GH_TOKEN= GITHUB_TOKEN= GH_ENTERPRISE_TOKEN= GITHUB_ENTERPRISE_TOKEN= " + command
}

// IsRepository reports whether name has the form OWNER/NAME.
func IsRepository(name string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	isPart := func(part string) bool { return strings.Trim(part, ".") != "" && strings.Trim(part, letters) == "" }
	owner, rest, _ := strings.Cut(name, "/")
	return isPart(owner) && isPart(rest)
}

// A Request is an HTTPS request that carries the login's stand-in.
type Request struct {
	// Path and Query are as the client sent them.
	Host, Method, Path, Query string
	// Body reads the body, and fails if it is larger than MaxBody. It is called at most once.
	Body func() ([]byte, error)
	// Ask sends a GraphQL request to the host with the login, and returns the response's body.
	Ask func(body []byte) ([]byte, error)
}

// A Decision says how an allowed request is forwarded.
type Decision struct {
	// Anonymous is set if the login must be left out, so that the request reads only what is public.
	Anonymous bool
	// Body, if set, replaces the request's body, and has the type ContentType. It is written anew from what was checked,
	// so the server cannot read it differently.
	Body        []byte
	ContentType string
}

// Check decides on a request. An error is a refusal, and may have a hint.
func Check(grant spec.Grant, r Request) (Decision, error) {
	path, err := policy.CanonicalPath(r.Path)
	if err != nil {
		return anonymousRead(r)
	}
	if "https://"+r.Host+path == GraphQLURL(grant.Host) {
		return checkGraphQL(grant, r)
	}
	if r.Host != grant.Host {
		return checkREST(grant, r, path)
	}
	apiPath, isAPI := strings.CutPrefix(path, "/api/v3/")
	if isAPI && !isCloud(grant.Host) {
		return checkREST(grant, r, "/"+apiPath)
	}
	return checkGit(grant, r, path)
}

// An access is what a request does to a repository.
type access string

const (
	read  access = "read"
	write access = "change"
)

// checkAccess fails unless the grant gives that access to the repository.
func checkAccess(grant spec.Grant, repository string, needed access) error {
	if !IsRepository(repository) {
		return errors.New("the request names no repository")
	}
	isSame := func(name string) bool { return strings.EqualFold(name, repository) }
	if slices.ContainsFunc(grant.Write, isSame) || needed == read && slices.ContainsFunc(grant.Read, isSame) {
		return nil
	}
	return msg.WithHint(fmt.Errorf("the gh login was not imported to %s %s", needed, msg.Clip(repository)),
		"the user can run paddock auth import gh again outside, and name each repository that the project needs")
}

// errNotAllowed refuses something that no grant allows.
func errNotAllowed(what string) error {
	return msg.WithHint(fmt.Errorf("the imported gh login does not allow %s", msg.Clip(what)),
		"the user can do that outside, or give the sandbox a token of its own with --secret")
}
