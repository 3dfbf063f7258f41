-- Transactions come in the order of their commits, whatever the order of their rows and ids.
create table turn (id int primary key, who text);
begin;
insert into turn values (1, 'a');
\session b
begin;
insert into turn values (2, 'b');
\session c
begin;
insert into turn values (3, 'c');
create table late (id int primary key);
insert into late values (1);
commit;
\session a
insert into late values (2);
\session b
update turn set who = 'b' where id = 3;
\session a
\blocks
update turn set who = 'a' where id = 3;
\session b
rollback;
\session a
commit;
-- Shared row locks make a multixact, and none of them is a change.
begin;
select from turn for key share;
\session b
begin;
select from turn for key share;
update turn set who = 'locked';
commit;
\session a
delete from turn where id = 1;
commit;
set synchronous_commit = off;
insert into turn values (4, 'not waited for');
