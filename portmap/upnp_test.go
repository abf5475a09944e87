package portmap

import (
	"bufio"
	"context"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

// A device is a UPnP gateway in memory, with habits that miniupnpd does not have.
type device struct {
	description   string
	onlyPermanent bool
	noRenewal     bool
	entries       map[string]arguments // by external port
	dialled       []string
}

type arguments struct{ NewExternalPort, NewInternalPort, NewInternalClient, NewLeaseDuration string }

func newDevice() *device {
	const service = "<service><serviceType>urn:schemas-upnp-org:service:%s:1</serviceType><controlURL>%s</controlURL></service>"
	return &device{entries: map[string]arguments{}, description: `<root xmlns="urn:schemas-upnp-org:device-1-0"><device><serviceList>` +
		fmt.Sprintf(service, "WANIPConnection", "/offline") + fmt.Sprintf(service, "WANPPPConnection", "/online") + "</serviceList></device></root>"}
}

func (d *device) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/moved" {
		http.Redirect(w, r, "http://10.0.1.9/", http.StatusFound)
		return
	}
	if r.Method == http.MethodGet {
		io.WriteString(w, d.description)
		return
	}
	var request struct {
		Body struct {
			Args arguments `xml:",any"`
		}
	}
	xml.NewDecoder(r.Body).Decode(&request)
	_, action, _ := strings.Cut(strings.Trim(r.Header.Get("SOAPACTION"), `"`), "#")
	fields, code := d.perform(action, r.URL.Path, request.Body.Args)
	body := "<Response>" + fields + "</Response>"
	if code != 0 {
		w.WriteHeader(http.StatusInternalServerError)
		body = fmt.Sprintf("<s:Fault><detail><UPnPError><errorCode>%d</errorCode></UPnPError></detail></s:Fault>", code)
	}
	fmt.Fprintf(w, `<s:Envelope xmlns:s="http://schemas.xmlsoap.org/soap/envelope/"><s:Body>%s</s:Body></s:Envelope>`, body)
}

func (d *device) perform(action, path string, args arguments) (fields string, code int) {
	held, taken := d.entries[args.NewExternalPort]
	switch {
	case path == "/offline":
		return "<NewExternalIPAddress/>", 0
	case action == "GetExternalIPAddress":
		return "<NewExternalIPAddress>192.0.2.1</NewExternalIPAddress>", 0
	case action == "AddPortMapping" && d.onlyPermanent && args.NewLeaseDuration != "0":
		return "", onlyPermanentLeases
	case action == "AddPortMapping" && taken && (d.noRenewal || held != args):
		return "", conflict
	case action == "AddPortMapping":
		d.entries[args.NewExternalPort] = args
	case !taken:
		return "", noSuchEntry
	case action == "DeletePortMapping":
		delete(d.entries, args.NewExternalPort)
	}
	return fmt.Sprintf("<NewInternalPort>%s</NewInternalPort><NewInternalClient>%s</NewInternalClient>", held.NewInternalPort, held.NewInternalClient), 0
}

func (d *device) dial(_ context.Context, _, address string) (net.Conn, error) {
	d.dialled = append(d.dialled, address)
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		if request, err := http.ReadRequest(bufio.NewReader(server)); err == nil {
			recorder := httptest.NewRecorder()
			d.ServeHTTP(recorder, request)
			recorder.Result().Write(server)
		}
	}()
	return client, nil
}

func (d *device) open(t *testing.T, location string) (gateway, error) {
	at, _ := url.Parse(location)
	return openUPnP(t.Context(), gatewayClient(homeRoute.gateway, d.dial), at, homeRoute.local)
}

func TestUPnPMapsRenewsAndRemoves(t *testing.T) {
	carol := arguments{"4001", "4001", "10.0.1.3", "0"}
	for name, c := range map[string]struct {
		habit    func(d *device)
		lease    string
		samePort bool
	}{
		"plain":                   {func(*device) {}, "600", true},
		"only permanent leases":   {func(d *device) { d.onlyPermanent = true }, "0", true},
		"a renewal is a conflict": {func(d *device) { d.noRenewal = true }, "600", true},
		"the port is taken":       {func(d *device) { d.entries["4001"] = carol }, "600", false},
	} {
		t.Run(name, func(t *testing.T) {
			d, p := newDevice(), port{"tcp", 4001}
			c.habit(d)
			others := len(d.entries)
			g, err := d.open(t, "http://10.0.1.1/")
			if err != nil {
				t.Fatal(err)
			}
			first, err := g.forward(p, p.number)
			external := fmt.Sprint(first.external)
			if err != nil || (first.external == p.number) != c.samePort || d.entries[external] != (arguments{external, "4001", "10.0.1.2", c.lease}) {
				t.Fatalf("%v, %v; the gateway has %v", first, err, d.entries)
			}
			if renewed, err := g.forward(p, first.external); err != nil || renewed != first {
				t.Errorf("renewed as %v, %v", renewed, err)
			}
			if err := g.remove(p, first); err != nil || len(d.entries) != others {
				t.Errorf("%v; the gateway has %v", err, d.entries)
			}

			d.entries[external] = carol
			if err := g.remove(p, first); err != nil || d.entries[external] != carol {
				t.Errorf("another host's mapping was not spared: %v", err)
			}
		})
	}
}

func TestUPnPReachesOnlyTheGatewayAndReadsLittle(t *testing.T) {
	plain := newDevice().description
	for name, c := range map[string]struct{ location, description, cause string }{
		"a location":    {"http://10.0.1.9/", plain, "not the gateway"},
		"a name":        {"http://router.example/", plain, "not the gateway"},
		"a redirect":    {"http://10.0.1.1/moved", plain, "not the gateway"},
		"a base":        {"http://10.0.1.1/", strings.Replace(plain, "<device>", "<URLBase>http://10.0.1.9/</URLBase><device>", 1), "not the gateway"},
		"a control URL": {"http://10.0.1.1/", strings.ReplaceAll(plain, "<controlURL>", "<controlURL>http://10.0.1.9"), "not the gateway"},
		"a long answer": {"http://10.0.1.1/", strings.Repeat(" ", maxAnswer) + plain, "EOF"},
		"no service":    {"http://10.0.1.1/", "<root/>", "no service"},
	} {
		d := newDevice()
		d.description = c.description
		if _, err := d.open(t, c.location); !strings.Contains(fmt.Sprint(err), c.cause) {
			t.Errorf("%s: want %q, and got: %v", name, c.cause, err)
		}
		for _, address := range d.dialled {
			if address != "10.0.1.1:80" {
				t.Errorf("%s: dialled %s", name, address)
			}
		}
	}
}
