package state

import (
	"unicode/utf8"

	"github.com/roq-go/roq/bsonproto"
)

const (
	maxRulesName      = 256
	maxCooldownMillis = 30 * 24 * 3600 * 1000
)

// SetRules replaces a queue's scaling rules. Without Overwrite, it is refused if the old rules have the same name.
type SetRules struct {
	Queue     string
	Rules     bsonproto.Rules
	Overwrite bool
}

// ClearRules removes a queue's scaling rules. The queue keeps its Exchanges.
type ClearRules struct{ Queue string }

func (c ClearRules) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err == nil && q.Rules != nil {
		d.editQueue(c.Queue).Rules = nil
	}
	return err
}

func (c SetRules) apply(d *draft) error {
	q, err := Queue(d.last, c.Queue)
	if err != nil {
		return err
	}
	if problem := checkRules(c.Rules); problem != "" {
		return invalid("invalid scaling rules: %s", problem)
	}
	if !c.Overwrite && q.Rules != nil && q.Rules.Name == c.Rules.Name {
		return bsonproto.Failf(bsonproto.ReasonExists, "the queue %s already has rules named %q: give the new ones another name", q.Name, c.Rules.Name)
	}
	d.editQueue(c.Queue).Rules = &c.Rules
	return nil
}

// checkRules says what is wrong with r, or returns "".
func checkRules(r bsonproto.Rules) string {
	switch {
	case r.Name == "" || len(r.Name) > maxRulesName || !utf8.ValidString(r.Name):
		return "AUTOSCALING_NAME must be 1 to 256 bytes of UTF-8"
	case r.Host == nil && r.Exchange == nil && r.Queue == nil && r.Min == 0 && r.Max == 0:
		return "give a host, Exchange or queue rule, or the least or most Exchanges; to have no rules, clear them"
	case r.Host != nil && (min(r.Host.CPU, r.Host.RAM) < 0 || max(r.Host.CPU, r.Host.RAM) > 100):
		return "the limits in AUTOSCALING_HOST are percentages, from 0 (no limit) to 100"
	case r.Exchange != nil && r.Exchange.BytesPerMinute < 0:
		return "the limit in AUTOSCALING_XCHANGE must be positive, or 0 for none"
	case r.Queue != nil && (r.Queue.Producers < 0 || r.Queue.BytesPerMinute < 0):
		return "the limits in AUTOSCALING_Q must be positive, or 0 for none"
	case min(r.Min, r.Max) < 0 || max(r.Min, r.Max) > maxExchanges || r.Max > 0 && r.Min > r.Max:
		return "the least and the most Exchanges go from 1 to 256, in that order"
	case r.CooldownMillis < 0 || r.CooldownMillis > maxCooldownMillis:
		return "the cooldown must be positive, and at most 30 days"
	}
	return ""
}
