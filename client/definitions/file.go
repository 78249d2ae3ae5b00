// Package definitions keeps a cluster's queues, groups, scaling rules and users' rights in a TOML file, as
// "roqctl apply" and "roqctl dump" do. A test can give its broker the queues that production has:
//
//	file, err := definitions.Parse("roq.toml", reader)
//	plan, err := file.Plan(ctx, c)
//	err = plan.Apply(ctx, c, definitions.Options{})
//
// docs/operations.md describes the file.
package definitions

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/roq-go/roq/internal/tomlfile"
)

// File is a set of definitions, from [Parse] or [Dump].
type File struct {
	name   string
	queues map[string]queue
	users  map[string]section
}

// queue is a queue's own section, and those below it.
type queue struct {
	section
	scale  section
	groups map[string]section
}

// Kind is what a section of a file defines.
type Kind string

// The kinds of section.
const (
	KindQueue Kind = "queue"
	KindScale Kind = "scale"
	KindGroup Kind = "group"
	KindUser  Kind = "user"
)

// section has the settings of one queue, set of rules, group or user.
type section struct {
	kind Kind
	// name is that of a group or a user.
	queue, name string
	// line is 0 in what does not come from a file.
	line     int
	settings map[*field]setting
}

type setting struct {
	value any
	line  int
}

func newFile(name string) *File {
	return &File{name: name, queues: map[string]queue{}, users: map[string]section{}}
}

func newSection(kind Kind, queue, name string) section {
	return section{kind: kind, queue: queue, name: name, settings: map[*field]setting{}}
}

func newQueue(name string) queue {
	return queue{newSection(KindQueue, name, ""), newSection(KindScale, name, ""), map[string]section{}}
}

// path returns the keys that lead to the section.
func (s section) path() []string {
	switch s.kind {
	case KindScale:
		return []string{"queue", s.queue, "scale"}
	case KindGroup:
		return []string{"queue", s.queue, "group", s.name}
	case KindUser:
		return []string{"user", s.name}
	}
	return []string{"queue", s.queue}
}

func (s section) header() string { return headerOf(s.path()...) }

func headerOf(path ...string) string {
	return "[" + strings.Join(convert(path, tomlfile.QuoteKey), ".") + "]"
}

// over returns s with the settings of old that it leaves out.
func (s section) over(old section) section {
	merged := map[*field]setting{}
	maps.Copy(merged, old.settings)
	maps.Copy(merged, s.settings)
	s.settings = merged
	return s
}

// lineOf returns the line of a setting, or of the section if that does not give it.
func (s section) lineOf(f *field) int { return max(s.settings[f].line, s.line) }

// written returns a setting as a file has it, or nil if the file leaves it out.
func (s section) written(f *field) any {
	given, ok := s.settings[f]
	if !ok {
		return nil
	}
	return f.write(given.value)
}

// sections returns the sections in the order in which a file is written.
func (f *File) sections() (all []section) {
	for _, q := range byName(f.queues) {
		all = append(all, q.section)
		if len(q.scale.settings) > 0 {
			all = append(all, q.scale)
		}
		all = append(all, byName(q.groups)...)
	}
	return append(all, byName(f.users)...)
}

// String returns the definitions as TOML. Equal definitions give the same text.
func (f *File) String() string {
	var text strings.Builder
	for i, s := range f.sections() {
		if i > 0 {
			text.WriteString("\n")
		}
		text.WriteString(s.header() + "\n")
		for _, field := range fields[s.kind] {
			if value := s.written(field); value != nil {
				text.WriteString(assignment(field.name, value) + "\n")
			}
		}
	}
	return text.String()
}

// MarshalJSON returns the tables and keys of [File.String] as JSON.
func (f *File) MarshalJSON() ([]byte, error) {
	top := map[string]any{}
	for _, s := range f.sections() {
		table := top
		for _, key := range s.path() {
			if table[key] == nil {
				table[key] = map[string]any{}
			}
			table = table[key].(map[string]any)
		}
		for _, field := range fields[s.kind] {
			if value := s.written(field); value != nil {
				table[field.name] = value
			}
		}
	}
	return json.Marshal(top)
}

func assignment(key string, value any) string { return key + " = " + asTOML(value) }

func asTOML(value any) string {
	switch v := value.(type) {
	case string:
		return tomlfile.Quote(v)
	case binaryPrefix:
		return "{" + assignment(base64Key, v.Base64) + "}"
	case []any:
		return "[" + strings.Join(convert(v, asTOML), ", ") + "]"
	}
	return fmt.Sprint(value)
}

// byName returns the values of a map in the order of their keys.
func byName[T any](m map[string]T) []T {
	return convert(slices.Sorted(maps.Keys(m)), func(name string) T { return m[name] })
}

func convert[From, To any](items []From, to func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = to(item)
	}
	return converted
}
