// Package keyload samples how the load of a keyed queue's Exchange is spread over its keys. Its memory is bounded, and
// it takes one lock for each batch.
package keyload

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/roq-go/roq/bsonproto"
	"github.com/roq-go/roq/exchange/internal/msglog"
	"github.com/roq-go/roq/internal/protocol/keyspace"
)

const (
	// maxSamples bounds the samples of one period, which lasts from one tick to the next.
	maxSamples = 256
	// keptPeriods is how many periods a summary covers. Their samples place the middle of the load to within a few percent.
	keptPeriods = 5
	// maxKeyText is how much of a key is kept to name it.
	maxKeyText = 64
)

// sample is one message, which stands for all bytes since the sample before it.
type sample struct {
	point, bytes int64
	// key has the start of the ordering key, which has keySize bytes in all.
	key     [maxKeyText]byte
	keySize int
}

type period struct {
	samples []sample
	length  time.Duration
}

// Sampler picks messages at random, each with a chance in proportion to its payload. Any goroutine may call Add and
// Summary, and only one may call Tick.
type Sampler struct {
	parts int

	mu      sync.Mutex
	random  *rand.Rand
	samples []sample
	// The next sample is taken when unsampled bytes reach gap, which is stride on average.
	stride, gap, unsampled int64
	summary                *bsonproto.KeyLoad

	// Only Tick uses these. The periods are the last whole ones in which the Exchange has had these keys.
	keys     bsonproto.KeyRange
	periods  []period
	lastTick time.Time
}

// New returns the sampler for a queue whose ordering keys have so many parts.
func New(parts int, seed uint64) *Sampler {
	return &Sampler{parts: parts, random: rand.New(rand.NewPCG(seed, 0)), stride: 1, summary: new(bsonproto.KeyLoad)}
}

// Add counts a batch.
func (s *Sampler) Add(batch []msglog.KeyedMessage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range batch {
		s.unsampled += int64(max(batch[i].PayloadSize, 1))
		if s.unsampled >= s.gap {
			s.take(&batch[i])
		}
	}
}

func (s *Sampler) take(m *msglog.KeyedMessage) {
	if len(s.samples) == maxSamples {
		s.thin()
	}
	key := keyspace.OrderingKey(m.Key, s.parts)
	taken := sample{point: m.Hash.Point(), bytes: s.unsampled, keySize: len(key)}
	copy(taken.key[:], key)
	s.samples = append(s.samples, taken)
	// A fixed gap could fall in step with a publisher that takes its keys in turn.
	s.unsampled, s.gap = 0, s.stride/2+s.random.Int64N(s.stride+1)
}

// thin keeps one of each two samples, which then stands for both, and has the next ones taken as sparsely.
func (s *Sampler) thin() {
	var total int64
	for i := range maxSamples / 2 {
		kept, other := s.samples[2*i], s.samples[2*i+1]
		both := kept.bytes + other.bytes
		if s.random.Int64N(both) < other.bytes {
			kept = other
		}
		kept.bytes, total = both, total+both
		s.samples[i] = kept
	}
	s.samples, s.stride = s.samples[:maxSamples/2], total/(maxSamples/2)
}

// Tick ends a period, given the keys that the Exchange takes now. A period in which they have changed is left out, and
// the last summary stands until the next has ended.
func (s *Sampler) Tick(keys bsonproto.KeyRange, now time.Time) {
	s.mu.Lock()
	ended := period{samples: slices.Clone(s.samples), length: now.Sub(s.lastTick)}
	s.samples, s.stride, s.gap, s.unsampled = s.samples[:0], 1, 0, 0
	s.mu.Unlock()

	isWhole := keys == s.keys && !s.lastTick.IsZero() && ended.length > 0
	s.keys, s.lastTick = keys, now
	if !isWhole {
		s.periods = nil
		return
	}
	s.periods = append(slices.Delete(s.periods, 0, max(len(s.periods)-keptPeriods+1, 0)), ended)
	summary := summarize(keys, s.periods)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.summary = summary
}

// Summary returns the load as of the last tick. The caller must not change it.
func (s *Sampler) Summary() *bsonproto.KeyLoad {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.summary
}
