// Prints the canonical name of a host, asking for A and AAAA at once as most programs do.
#include <netdb.h>
#include <stdio.h>

int main(int argc, char **argv) {
	if (argc != 2) {
		return 2;
	}
	struct addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM, .ai_flags = AI_CANONNAME}, *found;
	int failure = getaddrinfo(argv[1], NULL, &hints, &found);
	if (failure) {
		puts(failure == EAI_NONAME ? "no such name" : gai_strerror(failure));
		return 1;
	}
	puts(found->ai_canonname);
	return 0;
}
