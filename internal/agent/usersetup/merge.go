package usersetup

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/paddock-sandbox/paddock/internal/config/spec"
)

// noSecret takes the place of a credential that has no secret in this sandbox.
const noSecret = "left-outside-by-paddock"

// ErrDamaged reports a settings file in the sandbox that cannot be parsed.
var ErrDamaged = errors.New("damaged")

// Fill returns the JSON of a file with the stand-ins of one sandbox in it.
func Fill(file spec.AgentFile, standIns map[string]string) json.RawMessage {
	return placeholderPattern().ReplaceAllFunc(file.JSON, func(mark []byte) []byte {
		name := placeholderPattern().FindSubmatch(mark)[1]
		return []byte(cmp.Or(standIns[string(name)], noSecret))
	})
}

// Merge brings the user's changes to a settings file, from the JSON in before to that in now, into the sandbox's
// version of the file. What was changed in the sandbox stays, unless the user has changed the same setting. before is
// nil the first time, and now is nil if the user has removed the file. The result is nil if there is nothing to write.
func Merge(name string, before, now json.RawMessage, inside []byte) ([]byte, error) {
	current, err := parse(name, inside)
	if err == nil && writtenSize(current, 0) > 2*maxFile {
		err = errors.New("it is nested too deeply")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	// An unreadable side counts as absent.
	base, _ := parseJSON(before)
	user, _ := parseJSON(now)
	if len(inside) == 0 {
		base = nil
	}
	merged := mergeValue("", 0, base, user, current)
	if _, wasList := current.([]any); merged == nil && wasList {
		merged = []any{}
	}
	if merged == nil || reflect.DeepEqual(merged, current) {
		return nil, nil
	}
	return format(name, merged)
}

// writtenSize estimates what format adds to the values of a tree. JSON indents each value and TOML repeats the keys
// above each table, so a small file from a sandbox could fill the host's memory. prefix is that cost for the tree itself.
func writtenSize(tree any, prefix int) int {
	const indent = 2
	size := prefix
	switch tree := tree.(type) {
	case object:
		for key, value := range tree {
			size += writtenSize(value, prefix+indent+len(key))
		}
	case []any:
		for _, item := range tree {
			size += writtenSize(item, prefix+indent)
		}
	}
	return size
}

// mergeValue merges one setting, which is depth levels down, and changes none of its arguments. nil means absent.
func mergeValue(key string, depth int, base, user, inside any) any {
	if reflect.DeepEqual(base, user) {
		return inside
	}
	baseObject, _ := base.(object)
	userObject, userHasObject := user.(object)
	insideObject, insideHasObject := inside.(object)
	// When the user removes a whole section, the sandbox keeps its own entries there. Deeper down, a table is one thing,
	// such as a server, and goes as a whole.
	isRemovedSection := user == nil && baseObject != nil && depth <= 1
	if insideHasObject && (userHasObject || isRemovedSection) {
		merged := maps.Clone(insideObject)
		for _, name := range slices.Concat(sortedKeys(baseObject), sortedKeys(userObject)) {
			merged[name] = mergeValue(name, depth+1, baseObject[name], userObject[name], insideObject[name])
			if merged[name] == nil && !isNull(userObject, name) {
				delete(merged, name)
			}
		}
		if len(merged) == 0 && isRemovedSection && depth > 0 {
			return nil
		}
		return merged
	}
	insideRules, insideHasList := inside.([]any)
	if insideHasList && slices.Contains([]string{"allow", "deny", "ask"}, key) {
		return mergeRules(base, user, insideRules)
	}
	return user
}

// isNull reports whether a setting is present, with the value null.
func isNull(settings object, key string) bool {
	value, present := settings[key]
	return present && value == nil
}

// mergeRules returns the user's permission rules, followed by those that were added in the sandbox.
func mergeRules(base, user any, inside []any) any {
	baseRules, _ := base.([]any)
	userRules, _ := user.([]any)
	merged := slices.Clone(userRules)
	for _, rule := range inside {
		isRule := func(other any) bool { return reflect.DeepEqual(other, rule) }
		if !slices.ContainsFunc(baseRules, isRule) && !slices.ContainsFunc(userRules, isRule) {
			merged = append(merged, rule)
		}
	}
	if len(merged) == 0 {
		return user
	}
	return merged
}
