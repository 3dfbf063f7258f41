-- The old key has the columns of whichever index is the identity at that moment, in table order.
create table seat (guest text, line int, place int, ticket uuid not null, primary key (place, line) include (guest));
insert into seat select 'guest ' || n, n, -n, md5(n::text)::uuid from generate_series(1, 9) n;
update seat set guest = 'no key changed' where line = 1;
alter table seat rename line to tier;
alter table seat rename guest to line;
update seat set place = 0 where tier = 1;
create unique index concurrently seat_ticket on seat (ticket);
begin;
delete from seat where tier = 2;
alter table seat replica identity using index seat_ticket;
update seat set tier = 30 where tier = 3;
update seat set ticket = md5('new')::uuid where tier = 30;
savepoint s;
alter table seat replica identity full;
delete from seat where tier = 4;
rollback to s;
delete from seat where tier = 4;
commit;
reindex table concurrently seat;
delete from seat where tier = 5;
alter table seat drop constraint seat_pkey, add primary key using index seat_ticket, replica identity default;
delete from seat where tier = 6;
alter table seat alter ticket type text;
delete from seat where tier = 7;
alter table seat replica identity nothing;
insert into seat values ('only inserts now', 10, 10, 'ten');
\since 18
-- A NOT NULL that is NOT VALID is enough for an identity's index, so a key can hold a null.
create table berth (deck int, place int not null, guest text);
insert into berth values (null, 1, 'a'), (1, 1, 'b'), (null, 2, 'c');
alter table berth add not null deck not valid;
create unique index berth_key on berth (deck, place);
alter table berth replica identity using index berth_key;
delete from berth where guest = 'a';
update berth set deck = 2 where guest = 'c';
