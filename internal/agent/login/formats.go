package login

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// These identify the agents to their providers, and give no access without a refresh token. Each is public: it is part
// of a program that anyone can download. That holds for Google's "secret" too, since an installed program cannot keep one
// (RFC 8252, section 8.5). It is not read from the user's Gemini CLI, which has it in a bundle whose files are renamed with
// every release.
const (
	claudeClient       = "9d1c250a-e61b-44d9-88ed-5944d1962f5e"
	openAIClient       = "app_EMoamEEZ73f0CkXaXp7hrann"
	geminiClient       = "681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com"
	geminiClientSecret = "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"
)

const (
	claudeTokenURL = "https://platform.claude.com/v1/oauth/token"
	openAITokenURL = "https://auth.openai.com/oauth/token"
	googleTokenURL = "https://oauth2.googleapis.com/token"
)

// These are the fields in which Claude Code and Codex keep a login and a key.
const (
	claudeLoginField = "claudeAiOauth"
	claudeKeyField   = "primaryApiKey"
	codexLoginField  = "tokens"
	codexKeyField    = "OPENAI_API_KEY"
)

// These are the entries of OpenCode's store that hold a subscription which paddock can serve.
const (
	OpenCodeChatGPT = "openai"
	OpenCodeCopilot = "github-copilot"
)

// A format says how one agent stores its login, and how it refreshes it. A format whose credentials get no refresh
// token needs only parse.
type format struct {
	parse   func(object) []Credential
	request func(Credential) tokenRequest
	// apply writes the result of a refresh into the store's content, as the agent would.
	apply func(doc object, entry string, g grant)
	// reusable is true if a refresh token works any number of times.
	reusable bool
}

func formatOf(name spec.LoginFormat) format {
	switch name {
	case spec.ClaudeLogin:
		return format{parse: parseClaude, request: requestClaude, apply: applyClaude}
	case spec.CodexLogin:
		return format{parse: parseCodex, request: requestCodex, apply: applyCodex}
	case spec.OpenCodeLogin:
		return format{parse: parseOpenCode, request: requestOpenCode, apply: applyOpenCode}
	case spec.GeminiLogin:
		return format{parse: parseGemini, request: requestGemini, apply: applyGemini, reusable: true}
	case spec.PiLogin:
		return format{parse: parsePi}
	case spec.CopilotLogin:
		return format{parse: parseCopilot}
	}
	return format{parse: func(object) []Credential { return nil }}
}

// timeField reads a time that is stored in milliseconds. It is zero if the field is.
func timeField(o object, name string) time.Time {
	milliseconds := field[float64](o, name)
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(milliseconds))
}

func parseClaude(doc object) []Credential {
	o := field[object](doc, claudeLoginField)
	return []Credential{{
		Entry: claudeLoginField, Scopes: field[[]string](o, "scopes"),
		Plan: field[string](o, "subscriptionType"), Tier: field[string](o, "rateLimitTier"),
		access: field[string](o, "accessToken"), refresh: field[string](o, "refreshToken"),
		expires: timeField(o, "expiresAt"), clientID: field[string](o, "clientId"),
	}, {
		Entry: claudeKeyField, IsKey: true, access: field[string](doc, claudeKeyField),
	}}
}

func requestClaude(c Credential) tokenRequest {
	fields := map[string]string{"client_id": cmp.Or(c.clientID, claudeClient)}
	if len(c.Scopes) > 0 {
		fields["scope"] = strings.Join(c.Scopes, " ")
	}
	return tokenRequest{url: claudeTokenURL, fields: fields}
}

func applyClaude(doc object, entry string, g grant) {
	o := field[object](doc, entry)
	setField(o, "accessToken", g.Access)
	setField(o, "refreshToken", g.Refresh)
	setField(o, "expiresAt", g.expires().UnixMilli())
	if g.RefreshLifetime > 0 {
		setField(o, "refreshTokenExpiresAt", g.after(g.RefreshLifetime).UnixMilli())
	}
	doc[entry] = o.encode()
}

func parseCodex(doc object) []Credential {
	o := field[object](doc, codexLoginField)
	access := field[string](o, "access_token")
	identity := parseToken(field[string](o, "id_token"))
	subscription := Credential{
		Entry: codexLoginField, Account: field[string](o, "account_id"), Plan: identity.Auth.Plan, Claims: identity.Auth,
		access: access, refresh: field[string](o, "refresh_token"), signedInAt: identity.SignedInAt,
	}
	if end := parseToken(access).Expires; end != 0 {
		subscription.expires = time.Unix(end, 0)
	}
	key := Credential{Entry: codexKeyField, IsKey: true, access: field[string](doc, codexKeyField)}
	if field[string](doc, "auth_mode") == "apikey" {
		return []Credential{key}
	}
	return []Credential{subscription, key}
}

func requestCodex(Credential) tokenRequest {
	return tokenRequest{url: openAITokenURL, fields: map[string]string{"client_id": openAIClient}}
}

func applyCodex(doc object, entry string, g grant) {
	o := field[object](doc, entry)
	setField(o, "access_token", g.Access)
	setField(o, "refresh_token", g.Refresh)
	setField(o, "id_token", g.Identity)
	doc[entry] = o.encode()
	setField(doc, "last_refresh", g.Received.UTC().Format(time.RFC3339))
}

// parseOpenCode returns a credential for each provider. Only a ChatGPT login gets its refresh token, since no other
// provider's token endpoint is known here.
func parseOpenCode(doc object) []Credential {
	var all []Credential
	for _, provider := range slices.Sorted(maps.Keys(doc)) {
		o := field[object](doc, provider)
		c := Credential{Entry: provider, access: cmp.Or(field[string](o, "access"), field[string](o, "token"))}
		switch {
		case field[string](o, "type") == "api":
			c.IsKey, c.access = true, field[string](o, "key")
		case provider == OpenCodeChatGPT:
			c.refresh, c.expires = field[string](o, "refresh"), timeField(o, "expires")
			c.Account, c.Claims = field[string](o, "accountId"), parseToken(c.access).Auth
			c.Plan = c.Claims.Plan
		case provider == OpenCodeCopilot:
			// OpenCode sends this field as the bearer. It is a GitHub token that does not expire.
			c.access, c.Account = field[string](o, "refresh"), field[string](o, "enterpriseUrl")
		default:
			// A refresh token alone is a credential too, which must not stay in a sandbox.
			c.access = cmp.Or(c.access, field[string](o, "refresh"))
		}
		all = append(all, c)
	}
	return all
}

func requestOpenCode(c Credential) tokenRequest {
	r := requestCodex(c)
	r.asForm = true
	return r
}

func applyOpenCode(doc object, entry string, g grant) {
	o := field[object](doc, entry)
	setField(o, "access", g.Access)
	setField(o, "refresh", g.Refresh)
	setField(o, "expires", g.expires().UnixMilli())
	doc[entry] = o.encode()
}

func parseGemini(doc object) []Credential {
	return []Credential{{
		Entry: "google", access: field[string](doc, "access_token"), refresh: field[string](doc, "refresh_token"),
		expires: timeField(doc, "expiry_date"),
	}, {
		Entry: geminiKeyField, IsKey: true, access: field[string](doc, geminiKeyField),
	}}
}

func requestGemini(Credential) tokenRequest {
	fields := map[string]string{"client_id": geminiClient, "client_secret": geminiClientSecret}
	return tokenRequest{url: googleTokenURL, fields: fields, asForm: true}
}

func applyGemini(doc object, _ string, g grant) {
	setField(doc, "access_token", g.Access)
	setField(doc, "refresh_token", g.Refresh)
	setField(doc, "id_token", g.Identity)
	setField(doc, "expiry_date", g.expires().UnixMilli())
}

// parsePi returns a credential for each provider. In place of a key, pi also takes a command or the name of a variable.
func parsePi(doc object) []Credential {
	var all []Credential
	for _, provider := range slices.Sorted(maps.Keys(doc)) {
		o := field[object](doc, provider)
		key := field[string](o, "key")
		isVariable := strings.Contains(key, "_") && key == strings.ToUpper(key)
		if isVariable || strings.HasPrefix(key, "!") {
			continue
		}
		access := cmp.Or(key, field[string](o, "access"), field[string](o, "refresh"))
		all = append(all, Credential{Entry: provider, IsKey: key != "", access: access})
	}
	return all
}

// parseCopilot returns the tokens that Copilot CLI keeps among its settings where there is no keychain. Its versions
// differ in the name of the field. Account has the form https://HOST:USER.
func parseCopilot(doc object) []Credential {
	var all []Credential
	for _, name := range []string{"authTokens", "copilotTokens", "copilot_tokens"} {
		tokens := field[object](doc, name)
		for _, account := range slices.Sorted(maps.Keys(tokens)) {
			access := cmp.Or(field[string](tokens, account), field[string](field[object](tokens, account), "token"))
			all = append(all, Credential{Entry: name, Account: account, access: access})
		}
	}
	return all
}
