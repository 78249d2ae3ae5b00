package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
)

// cluster is what a caller can see of a cluster.
type cluster struct {
	queues []client.Queue
	users  []client.User
	// isOpen is set for a cluster without security, and usersRefused if the caller may not list the users.
	isOpen       bool
	usersRefused error
	// hosts is 0 if it is not known.
	hosts int
	// hidden has the refusal for each of a file's queues that the caller has no right on. Those may exist or not.
	hidden map[string]error
}

// findHidden tells the queues of f that are missing from those that the caller is not shown.
func (c *cluster) findHidden(ctx context.Context, cl *client.Client, f *File) error {
	if c.usersRefused == nil { // Whoever may list the users sees every queue.
		return nil
	}
	unlisted := maps.Clone(f.queues)
	for _, q := range c.queues {
		delete(unlisted, q.Name)
	}
	c.hidden = map[string]error{}
	for name := range unlisted {
		switch _, err := cl.Queue(ctx, name); {
		case errors.Is(err, client.ErrRefused):
			c.hidden[name] = err
		case err != nil && !errors.Is(err, client.ErrNoQueue):
			return err
		}
	}
	return nil
}

func readCluster(ctx context.Context, c *client.Client) (seen cluster, err error) {
	seen.queues, err = c.Queues(ctx)
	if err != nil {
		return seen, err
	}
	seen.users, err = c.Users(ctx)
	switch {
	case errors.Is(err, client.ErrRefused):
		seen.usersRefused = err
	case bsonproto.ReasonOf(err) == client.ReasonConflict:
		seen.isOpen = true
	case err != nil:
		return seen, err
	}
	hosts, err := c.Hosts(ctx)
	if err != nil && !errors.Is(err, client.ErrRefused) {
		return seen, err
	}
	seen.hosts = len(hosts)
	return seen, nil
}

// Dump returns a cluster's definitions, which hold no secret. They state every setting, also one that is off or has its
// default, so that a later [File.Plan] finds a change to it. The notes say what they leave out, and why.
func Dump(ctx context.Context, c *client.Client) (_ *File, notes []string, _ error) {
	seen, err := readCluster(ctx, c)
	switch {
	case err != nil:
		return nil, nil, err
	case seen.isOpen:
		notes = append(notes, "the cluster has no security, and so no users")
	case seen.usersRefused != nil:
		notes = append(notes, fmt.Sprintf("the users are left out, as is any queue that the caller has no right on: %v", seen.usersRefused))
	}
	return seen.definitions(), notes, nil
}

func (c cluster) definitions() *File {
	f := newFile("")
	for _, q := range c.queues {
		f.queues[q.Name] = describeQueue(q)
	}
	for _, user := range c.users {
		s := newSection(KindUser, "", user.Name)
		mayPublish.set(s, asSet(user.Rights.Publish))
		maySubscribe.set(s, asSet(user.Rights.Subscribe))
		mayObserve.set(s, asSet(user.Rights.Observe))
		mayAdmin.set(s, asSet(user.Rights.Admin))
		f.users[user.Name] = s
	}
	return f
}

func rightsOf(s section) client.Rights {
	return client.Rights{Publish: mayPublish.in(s), Subscribe: maySubscribe.in(s), Observe: mayObserve.in(s), Admin: mayAdmin.in(s)}
}

func describeQueue(q client.Queue) queue {
	described := newQueue(q.Name)
	s := described.section
	durable.set(s, q.Storage != nil)
	keyed.set(s, q.Keyed != nil)
	noPlainPorts.set(s, !q.PlainPorts)
	if q.Keyed != nil {
		keyParts.set(s, q.Keyed.Parts)
		dedupeWindow.set(s, q.Keyed.DedupeWindowMillis)
		keepLast.set(s, q.Keyed.KeepLast)
	}
	if q.Storage != nil {
		maxAge.set(s, q.Storage.MaxAgeMillis)
		maxBytes.set(s, q.Storage.MaxBytes)
		whenFull.set(s, string(q.Storage.WhenFull))
		replicas.set(s, q.Storage.Replicas)
		if q.DefaultReplicas { // A number would keep the replicas from growing with the cluster.
			replicas.set(s, 0)
		}
	}
	described.scale = describeRules(q.Name, orZero(q.Rules))
	for _, g := range q.Groups {
		described.groups[g.Name] = describeGroup(q, g)
	}
	return described
}

func queueConfigOf(s section) client.QueueConfig {
	config := client.QueueConfig{Name: s.queue, NoPlainPorts: noPlainPorts.in(s)}
	if hasStorage(s) {
		config.Storage = new(storageOf(s))
	}
	if keyed.in(s) {
		config.Keyed = &client.Keyed{Parts: keyParts.in(s), DedupeWindowMillis: dedupeWindow.in(s), KeepLast: keepLast.in(s)}
	}
	return config
}

// hasStorage reports whether a queue is durable, as a keyed one is without saying so.
func hasStorage(s section) bool { return durable.in(s) || keyed.in(s) }

func storageOf(s section) client.Storage {
	return client.Storage{Replicas: replicas.in(s), MaxAgeMillis: maxAge.in(s), MaxBytes: maxBytes.in(s), WhenFull: client.WhenFull(whenFull.in(s))}
}

func describeRules(queue string, r client.Rules) section {
	s := newSection(KindScale, queue, "")
	rulesName.set(s, unlessDefault(r.Name))
	maxProducers.set(s, int64(orZero(r.Queue).Producers))
	maxThroughput.set(s, orZero(r.Exchange).BytesPerMinute)
	maxMeanThroughput.set(s, orZero(r.Queue).BytesPerMinute)
	maxCPU.set(s, int64(orZero(r.Host).CPU))
	maxRAM.set(s, int64(orZero(r.Host).RAM))
	minExchanges.set(s, int64(r.Min))
	maxExchanges.set(s, int64(r.Max))
	cooldown.set(s, r.CooldownMillis)
	if rulesOf(s) == nil { // Rules without a limit are the same as none.
		rulesName.set(s, "")
		cooldown.set(s, 0)
	}
	return s
}

// rulesOf returns nil if the section has no limit or bound.
func rulesOf(s section) *client.Rules {
	rules := nilIfZero(client.Rules{
		Host:     nilIfZero(client.HostRule{CPU: int(maxCPU.in(s)), RAM: int(maxRAM.in(s))}),
		Exchange: nilIfZero(client.ExchangeRule{BytesPerMinute: maxThroughput.in(s)}),
		Queue:    nilIfZero(client.QueueRule{Producers: int(maxProducers.in(s)), BytesPerMinute: maxMeanThroughput.in(s)}),
		Min:      int(minExchanges.in(s)), Max: int(maxExchanges.in(s)),
	})
	if rules != nil {
		rules.Name, rules.CooldownMillis = cmp.Or(rulesName.in(s), defaultRulesName), cooldown.in(s)
	}
	return rules
}

func describeGroup(q client.Queue, g client.Group) section {
	s := newSection(KindGroup, q.Name, g.Name)
	prefixes.set(s, asSet(g.Prefixes))
	patterns.set(s, asSet(g.Patterns))
	from.set(s, "start")
	if g.FromMicros != 0 {
		from.set(s, time.UnixMicro(g.FromMicros).UTC().Format(time.RFC3339Nano))
	}
	maxAttempts.set(s, g.MaxAttempts)
	if g.CallAttempts != 0 { // The default gives a call fewer attempts, which no number can say.
		maxAttempts.set(s, 0)
	}
	first, longest := g.Backoff()
	backoff.set(s, backoffRange{first, longest})
	ackTimeout.set(s, g.AckTimeoutMillis)
	results.set(s, g.Results)
	allResults.set(s, g.AllResults)
	deadTo.set(s, g.DeadTo)
	if q.Keyed != nil {
		ordered.set(s, g.Ordered)
		holdOnDead.set(s, g.HoldOnDead)
	}
	return s
}

func groupConfigOf(s section, start time.Time) client.GroupConfig {
	return client.GroupConfig{
		Queue: s.queue, Name: s.name, Prefixes: prefixes.in(s), Patterns: patterns.in(s), FromNow: from.in(s) == "now", From: start,
		MaxAttempts: maxAttempts.in(s), MinBackoff: backoff.in(s).first, MaxBackoff: backoff.in(s).longest, AckTimeout: durationOf(ackTimeout.in(s)),
		Results: results.in(s), AllResults: allResults.in(s), DeadTo: deadTo.in(s), Ordered: ordered.in(s), HoldOnDead: holdOnDead.in(s),
	}
}

func groupChangeOf(s section) client.GroupChange {
	change := client.GroupChange{
		MaxAttempts: maxAttempts.givenIn(s), Results: results.givenIn(s), AllResults: allResults.givenIn(s), DeadTo: deadTo.givenIn(s),
		HoldOnDead: holdOnDead.givenIn(s),
	}
	if n := change.MaxAttempts; n != nil && *n == 0 {
		change.MaxAttempts, change.DefaultAttempts = nil, true
	}
	if b := backoff.givenIn(s); b != nil {
		change.MinBackoff, change.MaxBackoff = &b.first, &b.longest
	}
	if millis := ackTimeout.givenIn(s); millis != nil {
		change.AckTimeout = new(durationOf(*millis))
	}
	return change
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func nilIfZero[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}
