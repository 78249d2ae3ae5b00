package definitions

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/front/notation"
	"github.com/roq-go/roq/internal/security/auth"
)

// planner compares a file with a cluster. It does no I/O.
type planner struct {
	want, have *File
	cluster    cluster
	queues     map[string]client.Queue
	now        time.Time
	// visits has true for a queue whose groups are planned, and false for one whose groups are being planned.
	visits map[string]bool
	plan   Plan
	problems
}

// planFor returns the changes that give a cluster what f defines, or all the reasons why there are none.
// Queues come first, so that a group may name any of them.
func (f *File) planFor(c cluster, now time.Time) (*Plan, error) {
	p := planner{
		want: f, have: c.definitions(), cluster: c, now: now,
		queues: map[string]client.Queue{}, visits: map[string]bool{}, plan: Plan{Changes: []Change{}},
	}
	for _, q := range c.queues {
		p.queues[q.Name] = q
	}
	if len(f.queues)+len(f.users) == 0 {
		p.plan.Notes = append(p.plan.Notes, f.name+" defines nothing")
	}
	queues := byName(f.queues)
	for _, q := range queues {
		if refusal := c.hidden[q.queue]; refusal != nil {
			p.addf(q.line, "cannot tell whether %s exists (%v): take it out, or use credentials with a right on it", q.header(), refusal)
		}
	}
	if err := p.err(f.name); err != nil {
		return nil, err
	}
	for _, q := range queues {
		p.queue(q)
	}
	for _, q := range queues {
		p.scale(q.scale)
		p.groups([]string{q.queue}, q.line)
	}
	p.users()
	if err := p.err(f.name); err != nil {
		return nil, err
	}
	return &p.plan, nil
}

// compare returns the change from have to want, and whether there is one. A zero have is a missing one.
func (p *planner) compare(want, have section) (Change, bool) {
	isNew := have.settings == nil
	c := Change{
		Action: ActionChange, Kind: want.kind, Queue: want.queue, Name: want.name, Settings: []Difference{},
		changed: newSection(want.kind, want.queue, want.name), result: want.over(have),
	}
	if isNew {
		c.Action = ActionCreate
	}
	for _, f := range fields[want.kind] {
		given, ok := want.settings[f]
		if !ok || !isNew && (f == from.field || reflect.DeepEqual(given.value, have.settings[f].value)) {
			continue
		}
		if !isNew && f.whyFixed != "" {
			if old := have.written(f); old != nil { // Otherwise the queue is of another kind, which is the problem to report.
				p.addf(given.line, "%s exists with %s, which cannot be changed; %s", want.header(), assignment(f.name, old), f.whyFixed)
			}
			continue
		}
		c.changed.settings[f] = given
		c.Settings = append(c.Settings, Difference{Key: f.name, From: have.written(f), To: f.write(given.value)})
	}
	return c, isNew || len(c.Settings) > 0
}

func (p *planner) add(c Change) { p.plan.Changes = append(p.plan.Changes, c) }

// isDurable reports whether a queue will exist, and be durable, once the plan is carried out.
func (p *planner) isDurable(name string) (isDurable, exists bool) {
	want, isWanted := p.want.queues[name]
	have, isHad := p.have.queues[name]
	return hasStorage(want.over(have.section)), isWanted || isHad
}

// requireDurable reports whether a queue is durable, and otherwise notes that what needs it to be.
func (p *planner) requireDurable(queue string, line int, what string) bool {
	if isDurable, _ := p.isDurable(queue); isDurable {
		return true
	}
	remedy := "add durable = true to " + headerOf("queue", queue)
	if q, exists := p.queues[queue]; exists && q.Storage == nil {
		remedy = queue + " is transient"
	}
	p.addf(line, "only a durable queue has %s: %s", what, remedy)
	return false
}

// isKeyed reports whether a queue will be keyed once the plan is carried out.
func (p *planner) isKeyed(name string) bool {
	return keyed.in(p.want.queues[name].over(p.have.queues[name].section))
}

// requireKeyed reports whether a queue will be keyed, and otherwise notes that what needs it to be.
func (p *planner) requireKeyed(queue string, line int, what string) bool {
	if p.isKeyed(queue) {
		return true
	}
	remedy := "add keyed = true to " + headerOf("queue", queue)
	if q, exists := p.queues[queue]; exists && q.Keyed == nil {
		remedy = queue + " was created without that, so remove it first, or choose another name"
	}
	p.addf(line, "only a keyed queue has %s: %s", what, remedy)
	return false
}

// checkKind notes the settings of a queue that its kind does not allow.
func (p *planner) checkKind(q section) {
	isGiven := func(f *field) bool { return q.settings[f].value != nil }
	if i := slices.IndexFunc(storageFields, isGiven); i >= 0 {
		p.requireDurable(q.queue, q.lineOf(storageFields[i]), storageFields[i].name)
	}
	if i := slices.IndexFunc(keyedFields, isGiven); i >= 0 {
		p.requireKeyed(q.queue, q.lineOf(keyedFields[i]), keyedFields[i].name)
	}
	for _, implied := range []key[bool]{durable, noPlainPorts} {
		if keyed.in(q) && isGiven(implied.field) && !implied.in(q) {
			p.addf(q.lineOf(implied.field), "a keyed queue always has %s = true: take this line out", implied.name)
		}
	}
}

func (p *planner) queue(q queue) {
	p.checkKind(q.section)
	want, have := q.section, p.have.queues[q.queue].section
	if n := replicas.givenIn(want); n != nil && *n == 0 && replicas.in(have) == bsonproto.FullReplicas { // The default has grown to that.
		want.settings = maps.Clone(want.settings)
		delete(want.settings, replicas.field)
	}
	c, differs := p.compare(want, have)
	if !differs {
		return
	}
	c.old = p.queues[q.queue]
	n, before := replicas.in(c.changed), orZero(c.old.Storage).Replicas
	if p.cluster.hosts > 0 && n > max(p.cluster.hosts, before) {
		p.addf(q.lineOf(replicas.field), "%d replicas need as many hosts, and the cluster has %d", n, p.cluster.hosts)
	}
	p.add(c)
}

func (p *planner) scale(want section) {
	old := p.queues[want.queue]
	c, differs := p.compare(want, describeRules(want.queue, orZero(old.Rules)))
	switch rules := rulesOf(c.result); {
	case rules == nil && (cooldown.in(want) != 0 || rulesName.in(want) != ""):
		p.addf(want.line, "%s scales nothing: give a limit too, such as max-producers = 100", want.header())
	case !differs:
	case maxProducers.in(want) != 0 && p.isKeyed(want.queue):
		p.addf(want.lineOf(maxProducers.field), "the publishers of a keyed queue send to all its Exchanges, so max-producers cannot scale it: give max-throughput")
	case isCrossed(rules) && minExchanges.givenIn(want) == nil:
		p.addf(want.lineOf(maxExchanges.field), "max = %d is below the min = %d that the queue has now: give a lower min too", rules.Max, rules.Min)
	case isCrossed(rules) && maxExchanges.givenIn(want) == nil:
		p.addf(want.lineOf(minExchanges.field), "min = %d is above the max = %d that the queue has now: give a higher max too", rules.Min, rules.Max)
	case rules != nil && rules.Check() != nil:
		p.addf(want.line, "%s: %v", want.header(), rules.Check())
	default:
		if old.Rules == nil {
			c.Action = ActionCreate
			for i := range c.Settings {
				c.Settings[i].From = nil
			}
		}
		c.old = old
		p.add(c)
	}
}

func isCrossed(r *client.Rules) bool { return r != nil && r.Max > 0 && r.Min > r.Max }

// groups plans the groups of the last queue of path, after those of the queues that their dead jobs go to. In
// that order, no step makes a circle that the result does not have. Line is the last in the file that led here.
func (p *planner) groups(path []string, line int) {
	name := path[len(path)-1]
	if _, isVisited := p.visits[name]; isVisited {
		return
	}
	p.visits[name] = false
	want, have := p.want.queues[name].groups, p.have.queues[name].groups
	all := map[string]section{}
	maps.Copy(all, have)
	for group, s := range want {
		all[group] = s.over(have[group])
	}
	for _, s := range byName(all) {
		switch next, line := deadTo.in(s), cmp.Or(s.lineOf(deadTo.field), line); {
		case next == "" || next == name:
		case p.isBeingPlanned(next):
			circle := append(slices.Clone(path[slices.Index(path, next):]), next)
			p.addf(line, "dead jobs would go in a circle: %.1000s", strings.Join(circle, " to "))
		default:
			p.groups(append(path, next), line)
		}
	}
	p.visits[name] = true

	if len(all) > bsonproto.MaxGroups {
		p.addf(p.want.queues[name].line, "the queue %s would have %d groups, and may have %d", name, len(all), bsonproto.MaxGroups)
	}
	for _, s := range byName(want) {
		if p.requireDurable(name, s.line, "stored groups") {
			p.group(s, have[s.name])
		}
	}
}

func (p *planner) isBeingPlanned(queue string) bool {
	isPlanned, isVisited := p.visits[queue]
	return isVisited && !isPlanned
}

func (p *planner) group(want, have section) {
	for _, k := range []key[bool]{ordered, holdOnDead} {
		if k.givenIn(want) != nil && !p.requireKeyed(want.queue, want.lineOf(k.field), k.name) {
			return
		}
	}
	c, differs := p.compare(want, have)
	switch line := want.lineOf(holdOnDead.field); {
	case !holdOnDead.in(c.result):
	case !ordered.in(c.result):
		p.addf(line, "hold-on-dead needs ordered = true")
	case deadTo.in(c.result) != "":
		p.addf(line, "a dead job that is moved to another queue cannot hold its key: choose either hold-on-dead or dead-to")
	}
	if allResults.in(want) && results.in(c.result) == "" {
		p.addf(want.lineOf(allResults.field), "all-results needs a queue in results")
	}
	if !differs {
		return
	}
	p.checkTarget(c.changed, results)
	p.checkTarget(c.changed, deadTo)
	if text := from.in(c.changed); text != "" {
		_, c.start, _ = notation.ParseStart(text, p.now) // Parse has checked the text.
		q, exists := p.queues[want.queue]
		switch line := want.lineOf(from.field); {
		case c.start.After(p.now):
			p.addf(line, "a group cannot start in the future, and %s is", c.start.Format(time.RFC3339))
		case text == "now" && exists && !q.Running:
			p.addf(line, "a group can start from now only while its queue runs: 'roqctl queue start %s' starts it", q.Name)
		}
	}
	p.add(c)
}

// checkTarget checks the queue that a group is to publish to.
func (p *planner) checkTarget(group section, k key[string]) {
	name := k.in(group)
	var problem string
	switch isDurable, exists := p.isDurable(name); {
	case name == "":
		return
	case name == group.queue:
		problem = "is the group's own"
	case !exists && p.cluster.usersRefused != nil:
		problem = "is neither in the file nor among the queues that the caller has a right on"
	case !exists:
		problem = "is neither in the file nor in the cluster"
	case !isDurable:
		problem = "is transient"
	default:
		return
	}
	p.addf(group.lineOf(k.field), "%s must name another durable queue, and %s %s", k.name, name, problem)
}

// users plans those last who lose the right to change users, since the caller may be one of them.
func (p *planner) users() {
	users := byName(p.want.users)
	switch {
	case len(users) == 0:
		return
	case p.cluster.isOpen:
		p.plan.Notes = append(p.plan.Notes, "the cluster has no security, so the file's users are skipped")
		return
	case p.cluster.usersRefused != nil:
		p.addf(users[0].line, "the file defines users, and %v: take them out, or use an admin's credentials", p.cluster.usersRefused)
		return
	}
	var demotions []Change
	for _, want := range users {
		have := p.have.users[want.name]
		c, differs := p.compare(want, have)
		switch err := checkUser(want.name, rightsOf(c.result)); {
		case !differs:
		case err != nil:
			p.addf(want.line, "%s: %v", want.header(), err)
		case administersCluster(have) && !administersCluster(c.result):
			demotions = append(demotions, c)
		default:
			p.add(c)
		}
	}
	staysAdmin := func(user section) bool {
		return administersCluster(p.want.users[user.name].over(p.have.users[user.name]))
	}
	if len(demotions) > 0 && !slices.ContainsFunc(slices.Concat(users, byName(p.have.users)), staysAdmin) {
		p.addf(demotions[0].result.lineOf(mayAdmin.field), `no user would be left with admin = ["*"]`)
	}
	p.plan.Changes = append(p.plan.Changes, demotions...)
}

func administersCluster(user section) bool {
	return auth.User{Rights: rightsOf(user)}.AdministersCluster()
}
