package definitions

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/message"
	"github.com/roq-go/roq/internal/security/auth"
	"github.com/roq-go/roq/internal/tomlfile"
	"github.com/roq-go/roq/internal/units"
)

// readFunc reads a key's value, and checks all that needs no other key. Durations become milliseconds.
type readFunc[T any] func(*tomlfile.Value) (T, error)

// scalar takes a string, or a bare value such as a number, as the key's flag would.
func scalar[T any](parse func(string) (T, error)) readFunc[T] {
	return func(v *tomlfile.Value) (none T, _ error) {
		if v.Kind != tomlfile.String && v.Kind != tomlfile.Bare {
			return none, errors.New("give one value, not an array or a table")
		}
		return parse(v.Text)
	}
}

func quoted[T any](parse func(string) (T, error)) readFunc[T] {
	return func(v *tomlfile.Value) (none T, _ error) {
		if v.Kind != tomlfile.String {
			return none, errors.New("give a string in quotes")
		}
		return parse(v.Text)
	}
}

var errNoStrings = errors.New(`give an array of strings, such as ["a", "b"]`)

func list(check func([]string) error) readFunc[[]string] {
	return func(v *tomlfile.Value) ([]string, error) {
		texts, ok := v.Strings()
		if !ok {
			return nil, errNoStrings
		}
		return asSet(texts), check(asSet(texts))
	}
}

// asSet gives a list the one form in which it is compared and written, since its order means nothing.
func asSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func readSwitch(v *tomlfile.Value) (bool, error) {
	if v.Text != "true" && v.Text != "false" {
		return false, errors.New("give true or false")
	}
	return v.Text == "true", nil
}

func parsePositive(text string) (int, error) {
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil || n < 1 {
		return 0, errors.New("give a whole number from 1")
	}
	return int(n), nil
}

func parseMillis(text string) (int64, error) {
	d, err := units.ParseDuration(text)
	if err == nil && d < time.Millisecond {
		err = errors.New("give a time above 0, such as 30s or 7d")
	}
	return d.Milliseconds(), err
}

func parseReplicas(text string) (int, error) {
	n, err := parsePositive(text)
	return n, cmp.Or(err, client.Storage{Replicas: n}.Check())
}

func parseMaxAge(text string) (int64, error) {
	millis, err := parseMillis(text)
	return millis, cmp.Or(err, client.Storage{MaxAgeMillis: millis}.Check())
}

func parseMaxBytes(text string) (int64, error) {
	n, err := units.ParseSize(text)
	if err == nil && n < 1 {
		err = errors.New("give a size above 0, such as 500MiB")
	}
	return n, cmp.Or(err, client.Storage{MaxBytes: n}.Check())
}

func parseWhenFull(text string) (string, error) {
	if policy := client.WhenFull(text); policy != client.DropOldest && policy != client.RefuseNew {
		return "", fmt.Errorf("give %q or %q", client.DropOldest, client.RefuseNew)
	}
	return text, nil
}

// defaultRulesName is that of all rules which roqctl and the dashboard make. It is held as "".
const defaultRulesName = "default"

func parseRulesName(text string) (string, error) { return unlessDefault(text), nil }

func unlessDefault(name string) string {
	if name == defaultRulesName {
		return ""
	}
	return name
}

// parseRate also takes bytes a minute, since rules that were set over BSON need not come to whole bytes a second.
func parseRate(text string) (int64, error) {
	if size, isPerMinute := strings.CutSuffix(text, "/min"); isPerMinute {
		return units.ParseSize(size)
	}
	return units.ParseRate(text)
}

func formatRate(bytesPerMinute int64) any {
	const secondsPerMinute = 60
	if bytesPerMinute%secondsPerMinute != 0 {
		return units.FormatRoundSize(bytesPerMinute) + "/min"
	}
	return units.FormatRoundSize(bytesPerMinute/secondsPerMinute) + "/s"
}

// parseFrom keeps the text, since a time such as "2h" counts from when the group is created.
func parseFrom(text string) (string, error) {
	_, _, err := notation.ParseStart(text, time.Time{})
	return text, err
}

type backoffRange struct{ first, longest time.Duration }

func parseBackoff(text string) (backoffRange, error) {
	first, longest, err := units.ParseBackoff(text)
	if longest > bsonproto.MaxDelayMillis*time.Millisecond {
		err = errors.New("the longest delay is 7d")
	}
	return backoffRange{first.Truncate(time.Millisecond), longest.Truncate(time.Millisecond)}, err
}

func parseAckTimeout(text string) (int64, error) {
	millis, err := parseMillis(text)
	return millis, cmp.Or(err, checkGroup(client.Group{AckTimeoutMillis: millis}))
}

// parseTarget reads the name of a queue that a group publishes to, or "" for none.
func parseTarget(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	return text, bsonproto.CheckQueueName(text)
}

// checkGroup checks the fields that g gives.
func checkGroup(g client.Group) error {
	g.Name, g.AckTimeoutMillis = cmp.Or(g.Name, "any"), cmp.Or(g.AckTimeoutMillis, time.Second.Milliseconds())
	return g.CheckBasics()
}

func checkPatterns(texts []string) error {
	return cmp.Or(message.CheckPatterns(texts), checkGroup(client.Group{Patterns: texts}))
}

// checkUser checks all of a user but its login, which no file has.
func checkUser(name string, rights client.Rights) error {
	return auth.User{Name: name, Rights: rights, SecretHash: auth.HashSecret("")}.Check()
}

func checkQueuePatterns(texts []string) error {
	if len(texts) == 0 {
		return nil
	}
	return checkUser("any", client.Rights{Observe: texts})
}

// binaryPrefix is a prefix that is not UTF-8, which no string of TOML or JSON can hold.
type binaryPrefix struct {
	Base64 string `json:"base64"`
}

const base64Key = "base64"

func readPrefixes(v *tomlfile.Value) ([]string, error) {
	items := []*tomlfile.Value{v}
	if v.Kind == tomlfile.Array {
		items = v.Items
	}
	var texts []string
	for _, item := range items {
		switch {
		case item.Kind == tomlfile.String:
			texts = append(texts, item.Text)
		case len(item.Items) == 1 && item.Items[0].Key == base64Key && item.Items[0].Kind == tomlfile.String:
			prefix, err := base64.StdEncoding.DecodeString(item.Items[0].Text)
			if err != nil {
				return nil, err
			}
			texts = append(texts, string(prefix))
		default:
			return nil, errNoStrings
		}
	}
	return asSet(texts), checkGroup(client.Group{Prefixes: asSet(texts)})
}

func writePrefixes(texts []string) any {
	return convert(texts, func(text string) any {
		if utf8.ValidString(text) {
			return text
		}
		return binaryPrefix{base64.StdEncoding.EncodeToString([]byte(text))}
	})
}

func asIs[T any](value T) any { return value }

func writeList(texts []string) any { return convert(texts, asIs) }
func formatSize(n int64) any       { return units.FormatRoundSize(n) }
func formatPercent(n int64) any    { return strconv.FormatInt(n, 10) + "%" }
func formatMillis(n int64) any     { return units.FormatDuration(durationOf(n)) }

func formatBackoff(b backoffRange) any {
	return units.FormatDuration(b.first) + ".." + units.FormatDuration(b.longest)
}

func durationOf(millis int64) time.Duration { return time.Duration(millis) * time.Millisecond }
