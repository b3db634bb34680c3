package usersetup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/tidwall/jsonc"

	"github.com/paddock-sandbox/paddock/internal/sys/charset"
	"github.com/paddock-sandbox/paddock/internal/sys/safefs"
)

const (
	// maxFile limits a settings file. Claude Code's reaches a few megabytes.
	maxFile = 32 << 20
	maxTOML = 1 << 20
)

var errNotSettings = errors.New("it does not hold settings")

// An object is a table of settings. Its values are those of encoding/json, with numbers as json.Number, whichever
// format the file has. They have no Go type, because settings that paddock does not know must come along too.
type object = map[string]any

func isTOML(name string) bool { return filepath.Ext(name) == ".toml" }

// parse returns the object or the list in a file of TOML, or of JSON with comments. An empty file is an empty object.
// Errors never quote the file, which may hold credentials.
func parse(name string, data []byte) (any, error) {
	data = []byte(charset.Decode(data))
	if isTOML(name) {
		return parseTOML(data)
	}
	// The added line break ends a comment on the last line.
	data = jsonc.ToJSONInPlace(append(data, '\n'))
	if len(bytes.TrimSpace(data)) == 0 {
		return object{}, nil
	}
	return parseJSON(data)
}

func parseJSON(data []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var tree any
	err := decoder.Decode(&tree)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n"))
		return nil, fmt.Errorf("line %d is not valid JSON", line)
	}
	if err != nil || len(bytes.TrimSpace(data[decoder.InputOffset():])) > 0 {
		return nil, errors.New("it is not valid JSON")
	}
	switch tree.(type) {
	case object, []any:
		return tree, nil
	}
	return nil, errNotSettings
}

func parseTOML(data []byte) (any, error) {
	// Each dot in a key is a level of nesting, which the library does not limit.
	const maxDots = 50_000
	if len(data) > maxTOML || bytes.Count(data, []byte(".")) > maxDots {
		return nil, safefs.ErrTooLarge
	}
	table := object{}
	err := toml.Unmarshal(data, &table)
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return nil, fmt.Errorf("line %d is not valid TOML", line)
	}
	if err != nil {
		return nil, errors.New("it is not valid TOML")
	}
	data, err = json.Marshal(table)
	if err != nil {
		return nil, errNotSettings
	}
	return parseJSON(data)
}

// format is the inverse of parse.
func format(name string, tree any) ([]byte, error) {
	var out bytes.Buffer
	var err error
	if isTOML(name) {
		err = toml.NewEncoder(&out).SetMarshalJSONNumbers(true).Encode(tree)
	} else {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(tree)
	}
	return out.Bytes(), err
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// textAt returns the string at a key, or "".
func textAt(settings object, key string) string {
	text, _ := settings[key].(string)
	return text
}

// variableAt returns a value in a table of variables, where the agents take a number or a boolean as its text.
func variableAt(env object, name string) string {
	switch value := env[name].(type) {
	case json.Number, bool:
		return fmt.Sprint(value)
	}
	return textAt(env, name)
}

// objectAt returns the object that the keys lead to, or nil.
func objectAt(settings object, keys ...string) object {
	for _, key := range keys {
		settings, _ = settings[key].(object)
	}
	return settings
}

// textsAt returns the string at a key, or the strings in the list there.
func textsAt(settings object, key string) []string {
	if text, ok := settings[key].(string); ok {
		return []string{text}
	}
	list, _ := settings[key].([]any)
	var texts []string
	for _, item := range list {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// keepOnly removes all but the keys in a space-separated list.
func keepOnly(settings object, keys string) {
	kept := strings.Fields(keys)
	maps.DeleteFunc(settings, func(key string, _ any) bool { return !slices.Contains(kept, key) })
}

// clone returns a deep copy of settings.
func clone(settings object) object {
	data, _ := json.Marshal(settings) // It was decoded from JSON.
	tree, _ := parseJSON(data)
	copied, _ := tree.(object)
	return copied
}
