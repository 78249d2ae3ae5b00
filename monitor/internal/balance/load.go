// Package balance decides which publisher uses which Exchange. Its functions are pure.
package balance

// Publisher is one publisher's share of a queue's load.
type Publisher struct {
	ID string
	// Rate is payload bytes a second.
	Rate float64
	// Pinned is true for a publisher that cannot be moved, or is moving already.
	Pinned bool
}

// Exchange is one Exchange, and the publishers that it has or is about to have.
type Exchange struct {
	Epoch int64
	// Open is true if the Exchange takes new publishers.
	Open bool
	// Retiring is true if the Exchange is being removed. One that is neither open nor retiring is starting.
	Retiring bool
	// ID and Host name the Exchange and its host, and CPU and RAM are that host's load in percent.
	ID         int
	Host       string
	CPU, RAM   float64
	Publishers []Publisher
	// Rate is the sum of its publishers' rates.
	Rate float64
}

// Add counts p toward the Exchange.
func (x *Exchange) Add(p Publisher) {
	x.Publishers = append(x.Publishers, p)
	x.Rate += p.Rate
}

// quietRate is the traffic below which only the number of publishers matters.
const quietRate = 1 << 20

// LeastLoaded returns the open Exchange that suits a new publisher best, or nil if none is open. An Exchange's
// share of the publishers and its share of the traffic count alike.
func LeastLoaded(exchanges []*Exchange) *Exchange {
	publishers, rate := 1.0, 0.0
	for _, x := range exchanges {
		publishers += float64(len(x.Publishers))
		rate += x.Rate
	}
	share := func(x *Exchange) float64 { return float64(len(x.Publishers))/publishers + x.Rate/max(rate, quietRate) }
	return cheapest(exchanges, share, func(x *Exchange) bool { return x.Open })
}
