package main

import (
	"reflect"
	"testing"

	"github.com/roq-go/roq/client"
	"github.com/roq-go/roq/internal/units"
)

func TestParseRate(t *testing.T) {
	t.Parallel()
	for text, perSecond := range map[string]int64{"0": 0, "100": 100, "10MB": 10e6, "10MiB/s": 10 << 20, "1.5 GB/s": 1.5e9, "500k": 500e3} {
		if got, err := units.ParseRate(text); err != nil || got != perSecond*60 {
			t.Errorf("ParseRate(%q) = %d and error %v, want %d", text, got, err, perSecond*60)
		}
	}
	for _, text := range []string{"", "fast", "-1MB", "10MB/min", "10Mbit/s", "0.5", "1EB"} {
		if got, err := units.ParseRate(text); err == nil {
			t.Errorf("ParseRate(%q) = %d, want an error", text, got)
		}
	}
}

func TestFlagsKeepTheRulesThatTheyCannotSet(t *testing.T) {
	t.Parallel()
	flags := ruleFlags{"max-producers": 4, "max-cpu": 0}
	got := flags.apply(&client.Rules{Name: "peak", Host: &client.HostRule{CPU: 80}, Queue: &client.QueueRule{BytesPerMinute: 600}, Max: 3})
	want := &client.Rules{Name: "peak", Queue: &client.QueueRule{Producers: 4, BytesPerMinute: 600}, Max: 3}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%swant\n%s", describeRules(got), describeRules(want))
	}
}

func TestDescribeRulesLeavesOutZeroLimits(t *testing.T) {
	t.Parallel()
	got := describeRules(&client.Rules{
		Name: "peak", Host: &client.HostRule{CPU: 80}, Queue: &client.QueueRule{BytesPerMinute: 60 << 20},
	}).String()
	const want = `Scaling:                rules "peak"
  Max mean throughput:  1.0 MiB/s per Exchange
  Max CPU:              80% of a host
  Exchanges:            1 to the number of hosts (at least 2)
  Cooldown:             10s after growing, 5m before shrinking
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
