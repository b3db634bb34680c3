package login

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// maxAttempts limits how many refreshes a ledger remembers.
const maxAttempts = 256

// A ledger is what all of a user's supervisors know about recent refreshes. It is read and written only under
// lockAmongSupervisors.
type ledger struct {
	Attempts []attempt `json:"attempts"`

	path string
}

// An attempt is one post of a refresh token. It is saved before the post, so that it outlasts a crash.
type attempt struct {
	// Sent is a digest of the refresh token, and Received one of the access token that came back.
	Sent     string    `json:"sent"`
	Received string    `json:"received,omitempty"`
	At       time.Time `json:"at"`
	// Spent is true if the issuer has used the token up, or may have.
	Spent bool `json:"spent,omitempty"`
	// EarlyFor names the store, if its access token had been refused before its end.
	EarlyFor string `json:"early_for,omitempty"`
	// Unsaved holds the issuer's answer for as long as it could not be written to the store.
	Unsaved *grant `json:"unsaved,omitempty"`
}

func digest(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:16])
}

func openLedger(dir string) (*ledger, error) {
	l := &ledger{path: filepath.Join(dir, "refreshes.json")}
	content, err := os.ReadFile(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	}
	if err == nil && json.Unmarshal(content, l) != nil {
		err = fmt.Errorf("%s is damaged, and can be removed", l.path)
	}
	return l, err
}

// find returns the latest attempt that matches, or the zero attempt.
func (l *ledger) find(match func(attempt) bool) attempt {
	for _, a := range slices.Backward(l.Attempts) {
		if match(a) {
			return a
		}
	}
	return attempt{}
}

// record saves an attempt, in place of any earlier one with the same refresh token.
func (l *ledger) record(a attempt) error {
	l.Attempts = append(slices.DeleteFunc(l.Attempts, func(other attempt) bool { return other.Sent == a.Sent }), a)
	l.Attempts = l.Attempts[max(0, len(l.Attempts)-maxAttempts):]
	content, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return replaceFile(l.path, content)
}
