package definitions

import (
	"fmt"
	"slices"

	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/tomlfile"
	"github.com/roq-go/roq/internal/units"
)

// The keys have the names of roqctl's flags.
var (
	durable      = newKey("durable", readSwitch, asIs).fixed(keepsItsKind)
	noPlainPorts = newKey("no-plain-ports", readSwitch, asIs).
			fixed("a queue gets its ports when it is created: remove it first, or choose another name")
	replicas = newKey("replicas", scalar(parseReplicas), asIs).zeroIs(byDefault)
	maxAge   = newKey("max-age", scalar(parseMaxAge), formatMillis)
	maxBytes = newKey("max-bytes", scalar(parseMaxBytes), formatSize)
	whenFull = newKey("when-full", quoted(parseWhenFull), asIs)

	keyed        = newKey("keyed", readSwitch, asIs).fixed(keepsItsKind)
	keyParts     = newKey("key-parts", scalar(notation.ParseKeyParts), asIs).fixed(keepsItsSettings)
	dedupeWindow = newKey("dedupe-window", scalar(notation.ParseDedupeWindow), formatMillis).fixed(keepsItsSettings)
	keepLast     = newKey("keep-last", readSwitch, asIs).fixed(keepsItsSettings)

	rulesName         = newKey("name", quoted(parseRulesName), asIs).zeroIs(defaultRulesName)
	maxProducers      = newKey("max-producers", scalar(units.ParseCount), asIs).zeroIs(off)
	maxThroughput     = newKey("max-throughput", scalar(parseRate), formatRate).zeroIs(off)
	maxMeanThroughput = newKey("max-mean-throughput", scalar(parseRate), formatRate).zeroIs(off)
	maxCPU            = newKey("max-cpu", scalar(units.ParsePercent), formatPercent).zeroIs(off)
	maxRAM            = newKey("max-ram", scalar(units.ParsePercent), formatPercent).zeroIs(off)
	minExchanges      = newKey("min", scalar(units.ParseCount), asIs).zeroIs(byDefault)
	maxExchanges      = newKey("max", scalar(units.ParseCount), asIs).zeroIs(byDefault)
	cooldown          = newKey("cooldown", scalar(units.ParseCooldown), formatMillis).zeroIs(byDefault)

	prefixes    = newKey("prefix", readPrefixes, writePrefixes).fixed(keepsItsKeys)
	patterns    = newKey("match", list(checkPatterns), writeList).fixed(keepsItsKeys)
	from        = newKey("from", scalar(parseFrom), asIs)
	maxAttempts = newKey("max-attempts", scalar(parsePositive), asIs).zeroIs(byDefault)
	backoff     = newKey("backoff", scalar(parseBackoff), formatBackoff)
	ackTimeout  = newKey("ack-timeout", scalar(parseAckTimeout), formatMillis)
	results     = newKey("results", quoted(parseTarget), asIs)
	allResults  = newKey("all-results", readSwitch, asIs)
	deadTo      = newKey("dead-to", quoted(parseTarget), asIs)
	ordered     = newKey("ordered", readSwitch, asIs).fixed("remove the group first, or define another")
	holdOnDead  = newKey("hold-on-dead", readSwitch, asIs)

	mayPublish   = newKey("publish", list(checkQueuePatterns), writeList)
	maySubscribe = newKey("subscribe", list(checkQueuePatterns), writeList)
	mayObserve   = newKey("observe", list(checkQueuePatterns), writeList)
	mayAdmin     = newKey("admin", list(checkQueuePatterns), writeList)
)

// These words stand for a setting that has no value of its own.
const (
	byDefault = "default"
	off       = "off"
)

// These say why a setting cannot be changed in place.
const (
	keepsItsKind     = "a queue keeps its kind for life: remove it first, or choose another name"
	keepsItsSettings = "a keyed queue gets it when it is created: remove the queue first, or define another and copy the messages to it"
	keepsItsKeys     = "they decide which stored messages are the group's jobs: remove the group first, or define another"
)

var (
	storageFields = []*field{replicas.field, maxAge.field, maxBytes.field, whenFull.field}
	keyedFields   = []*field{keyParts.field, dedupeWindow.field, keepLast.field}
)

// fields has the keys of each kind of section, in the order in which they are written.
var fields = map[Kind][]*field{
	KindQueue: slices.Concat([]*field{durable.field, keyed.field, noPlainPorts.field}, storageFields, keyedFields),
	KindScale: {
		rulesName.field, maxProducers.field, maxThroughput.field, maxMeanThroughput.field, maxCPU.field, maxRAM.field,
		minExchanges.field, maxExchanges.field, cooldown.field,
	},
	KindGroup: {
		prefixes.field, patterns.field, from.field, maxAttempts.field, backoff.field, ackTimeout.field,
		results.field, allResults.field, deadTo.field, ordered.field, holdOnDead.field,
	},
	KindUser: {mayPublish.field, maySubscribe.field, mayObserve.field, mayAdmin.field},
}

// field is a key without the type of its value, so that a section can list its keys.
type field struct {
	name string
	read readFunc[any]
	// write returns a value as a string, a number, a boolean or a list.
	write func(any) any
	// whyFixed says why the setting cannot be changed in place, if that is so.
	whyFixed string
}

// key reads and writes one setting of a section.
type key[T any] struct{ *field }

func newKey[T any](name string, read readFunc[T], write func(T) any) key[T] {
	return key[T]{&field{
		name:  name,
		read:  func(v *tomlfile.Value) (any, error) { return read(v) },
		write: func(value any) any { return write(value.(T)) },
	}}
}

func (k key[T]) fixed(why string) key[T] {
	k.whyFixed = why
	return k
}

// zeroIs gives the key a word for its zero value.
func (k key[T]) zeroIs(word string) key[T] {
	read, write := k.read, k.write
	var zero T
	k.read = func(v *tomlfile.Value) (any, error) {
		if v.Kind == tomlfile.String && v.Text == word {
			return zero, nil
		}
		value, err := read(v)
		if err != nil {
			err = fmt.Errorf("%w; it may also be %q", err, word)
		}
		return value, err
	}
	k.write = func(value any) any {
		if value == any(zero) {
			return word
		}
		return write(value)
	}
	return k
}

// in returns the key's value, or the zero value if the section leaves it out.
func (k key[T]) in(s section) T {
	value, _ := s.settings[k.field].value.(T)
	return value
}

// givenIn returns the key's value, or nil if the section leaves it out.
func (k key[T]) givenIn(s section) *T {
	if value, ok := s.settings[k.field].value.(T); ok {
		return &value
	}
	return nil
}

func (k key[T]) set(s section, value T) { s.settings[k.field] = setting{value: value} }
