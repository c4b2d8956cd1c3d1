package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	wire "github.com/miekg/dns"
)

// ErrNotFound reports a name that does not exist or has no address.
var ErrNotFound = errors.New("no such host")

const (
	// lookupTimeout is under the five seconds for which C libraries wait, so a failure is known before they give up.
	lookupTimeout = 4 * time.Second
	attempts      = 2
	// ipv6Delay is how long IPv4 addresses wait for IPv6 ones (RFC 8305, section 3).
	ipv6Delay = 50 * time.Millisecond
)

// Resolver looks names up for the gateway. It keeps no cache.
type Resolver struct {
	// Server is the upstream resolver. Zero means the machine's own, with its hosts file.
	Server netip.AddrPort
	// Fallbacks are asked in turn while no server answers.
	Fallbacks []netip.AddrPort
	// Dial replaces the system's dialer, for Server and Fallbacks.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

var errUnanswered = errors.New("did not answer")

// Unanswered reports whether a lookup failed because no upstream server replied.
func Unanswered(err error) bool { return errors.Is(err, errUnanswered) }

// Lookup returns at least one address, the IPv4 ones first.
func (r Resolver) Lookup(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	lookup := r.fromServer
	if !r.Server.IsValid() {
		lookup = fromMachine
	}
	addrs, err := lookup(ctx, name)
	if len(addrs) == 0 {
		if err == nil {
			err = ErrNotFound
		}
		return nil, err
	}
	for i, addr := range addrs {
		addrs[i] = addr.Unmap()
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs, nil
}

func fromMachine(ctx context.Context, name string) ([]netip.Addr, error) {
	// The final dot keeps the machine's search list from turning an allowed name into another. A single label has
	// no meaning without that list or the hosts file.
	if strings.Contains(name, ".") {
		name += "."
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		if failure.IsNotFound {
			return nil, ErrNotFound
		}
		return nil, fmt.Errorf("the resolver failed: %s", failure.Err)
	}
	return addrs, err
}

func (r Resolver) fromServer(ctx context.Context, name string) ([]netip.Addr, error) {
	ipv6 := make(chan []netip.Addr, 1)
	go func() {
		addrs, _ := r.addresses(ctx, name, wire.TypeAAAA) // the A query speaks for the resolver
		ipv6 <- addrs
	}()
	addrs, err := r.addresses(ctx, name, wire.TypeA)
	var enough <-chan time.Time
	if len(addrs) > 0 || err != nil {
		enough = time.After(ipv6Delay)
	}
	select {
	case more := <-ipv6:
		return append(addrs, more...), err
	case <-enough:
		return addrs, err
	}
}

func (r Resolver) query(ctx context.Context, name string, qtype uint16) ([]Record, error) {
	query := new(wire.Msg).SetQuestion(wire.Fqdn(name), qtype).SetEdns0(maxUDPSize, false)
	var reply *wire.Msg
	var err error
	servers := append([]netip.AddrPort{r.Server}, r.Fallbacks...)
	for i := range max(attempts, len(servers)) {
		r.Server = servers[i%len(servers)]
		if reply, err = r.exchange(ctx, "udp", query); reply != nil && reply.Truncated {
			reply, err = r.exchange(ctx, "tcp", query)
		}
		if err == nil {
			break
		}
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("the resolver %s %w: %w", r.Server, errUnanswered, err)
	case reply.Rcode == wire.RcodeNameError:
		return nil, ErrNotFound
	case reply.Rcode != wire.RcodeSuccess:
		return nil, fmt.Errorf("the resolver %s answered %s", r.Server, wire.RcodeToString[reply.Rcode])
	}
	return slices.DeleteFunc(reply.Answer, func(record Record) bool { return record.Header().Rrtype != qtype }), nil
}

func (r Resolver) addresses(ctx context.Context, name string, qtype uint16) ([]netip.Addr, error) {
	records, err := r.query(ctx, name, qtype)
	var addrs []netip.Addr
	for _, record := range records {
		var ip net.IP
		switch record := record.(type) {
		case *wire.A:
			ip = record.A
		case *wire.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			addrs = append(addrs, addr)
		}
	}
	return addrs, err
}

func (r Resolver) exchange(ctx context.Context, network string, query *wire.Msg) (*wire.Msg, error) {
	client := wire.Client{Net: network, Timeout: lookupTimeout / time.Duration(max(attempts, 1+len(r.Fallbacks)))}
	dial := r.Dial
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	dialCtx, cancel := context.WithTimeout(ctx, client.Timeout)
	defer cancel()
	socket, err := dial(dialCtx, network, r.Server.String())
	if err != nil {
		return nil, err
	}
	conn := &wire.Conn{Conn: socket}
	defer conn.Close()
	// The library heeds a context's deadline but not its cancellation.
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	reply, _, err := client.ExchangeWithConnContext(ctx, query, conn)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		err = failure.Err
	}
	return reply, err
}
