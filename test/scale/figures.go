package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/roq-go/roq/internal/testkit"
)

// figure is one result. Its value must stay below limit, unless that is zero.
type figure struct {
	name  string
	value float64
	unit  string
	limit float64
	// perUnit marks a cost for each unit of size, which should not grow with the size.
	perUnit bool
	// mostGrowth, if it is set, bounds that growth from a tenth of the size to the whole.
	mostGrowth float64
}

type figures []figure

func (f figure) isMissed() bool { return f.limit != 0 && f.value >= f.limit }

func (all figures) String() string {
	var text strings.Builder
	for _, f := range all {
		line := fmt.Sprintf("  %-36s %10.2f %-12s", f.name, f.value, f.unit)
		if f.limit != 0 {
			line += fmt.Sprintf(" target: under %.6g", f.limit)
		}
		if f.isMissed() {
			line += "  MISSED"
		}
		text.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return text.String()
}

func (all figures) misses() (err error) {
	for _, f := range all {
		if f.isMissed() {
			err = errors.Join(err, fmt.Errorf("%s is %.2f %s, and must be under %.6g", f.name, f.value, f.unit, f.limit))
		}
	}
	return err
}

// against divides each cost per unit by the same cost at a tenth of the size. A cost that grew with
// the size would be ten times as high, and noise can make it twice.
func (all figures) against(tenth figures) (ratios figures) {
	for i, f := range all {
		if f.perUnit && i < len(tenth) && tenth[i].value > 0 {
			ratios = append(ratios, figure{name: f.name, value: f.value / tenth[i].value, unit: "× the tenth's", limit: cmp.Or(f.mostGrowth, 2)})
		}
	}
	return ratios
}

func medianOf[T cmp.Ordered](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

const rssMetric = "process_resident_memory_bytes"

// metrics returns each of a host's metrics, summed over its labels.
func (r *rig) metrics(host *testkit.Node) map[string]float64 {
	sums := map[string]float64{}
	for line := range strings.Lines(r.get(host, "/metrics")) {
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]), 64)
		if err == nil && line[0] != '#' {
			sums[line[:strings.IndexAny(line, "{ ")]] += value
		}
	}
	return sums
}

// usage is what processes hold, with sizes in bytes.
type usage struct{ rss, heap, stacks, goroutines, descriptors, connections float64 }

// usage sums over hosts. It reads the RSS as it is, and the rest after a garbage collection.
func (r *rig) usage(hosts ...*testkit.Node) (sum usage) {
	for _, host := range hosts {
		sum.rss += r.metrics(host)[rssMetric]
		sum.heap += r.liveHeap(host)
		m := r.metrics(host)
		sum.stacks += m["go_memstats_stack_inuse_bytes"]
		sum.goroutines += m["go_goroutines"]
		sum.descriptors += m["process_open_fds"]
		sum.connections += m["roq_connections"]
	}
	return sum
}

// liveHeap returns the bytes that are in use right after a garbage collection. The metrics would
// also count the garbage of writing the profile, which grows with the stacks ever sampled.
func (r *rig) liveHeap(host *testkit.Node) (size float64) {
	r.get(host, "/debug/pprof/heap?gc=1") // A sync.Pool outlives one collection.
	_, figure, _ := strings.Cut(r.get(host, "/debug/pprof/heap?gc=1&debug=1"), "\n# HeapAlloc = ")
	if _, err := fmt.Sscan(figure, &size); err != nil {
		r.Fatalf("the heap profile gives no HeapAlloc: %w", err)
	}
	return size
}

// cpuPercents watches hosts for span, and returns the share of one core that each used.
func (r *rig) cpuPercents(span time.Duration, hosts ...*testkit.Node) (percents []float64) {
	began := time.Now()
	var before []time.Duration
	for _, host := range hosts {
		before = append(before, host.Process().CPUTime())
	}
	r.sleep(span)
	for i, host := range hosts {
		percents = append(percents, 100*float64(host.Process().CPUTime()-before[i])/float64(time.Since(began)))
	}
	return percents
}
