package login

import (
	"encoding/base64"
	"encoding/json"
	"strings"
)

// FarFuture is the end of every stand-in, in seconds: the year 2100. An agent therefore never tries to refresh one.
const FarFuture = 4102444800

// Claims are those claims of an OpenAI token that an agent acts on. They give no access.
type Claims struct {
	Plan             string `json:"chatgpt_plan_type,omitempty"`
	Account          string `json:"chatgpt_account_id,omitempty"`
	User             string `json:"chatgpt_user_id,omitempty"`
	ComputeResidency string `json:"chatgpt_compute_residency,omitempty"`
	FedRAMP          bool   `json:"chatgpt_account_is_fedramp,omitempty"`
}

// A tokenPayload is the middle part of an OpenAI token, which is a JWT.
type tokenPayload struct {
	Expires    int64  `json:"exp"`
	SignedInAt int64  `json:"auth_time,omitempty"`
	Auth       Claims `json:"https://api.openai.com/auth"`
}

// parseToken returns what it can read of a JWT. It checks no signature, because it only reads the user's own token.
func parseToken(token string) tokenPayload {
	var payload tokenPayload
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return payload
	}
	content, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err == nil {
		_ = json.Unmarshal(content, &payload) // A claim of another type stays empty.
	}
	return payload
}

// TokenPrefix returns the start of a made-up JWT that has these claims and ends in the far future. A stand-in completes
// it, in the place of the signature.
func (c Claims) TokenPrefix() string {
	payload, _ := json.Marshal(tokenPayload{Expires: FarFuture, Auth: c}) // Strings and numbers cannot fail.
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode(payload) + "."
}
