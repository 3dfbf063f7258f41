-- Changing a type or a schema locks no table, so others can change such a table after the event for it was made.
create type grade as enum ('a');
create type pair as (x int);
create schema shelf;
create table widened (id int primary key, grade grade);
create table dropped (id int primary key, grade grade);
create table both_types (id int primary key, grade grade, pair pair);
create table shelf.moved (id int primary key);
create table journal (id int primary key);
begin;
alter type grade add value 'b';
alter schema shelf rename to rack;
insert into journal values (1);
\session b
alter table widened add note text;
insert into widened values (1, 'a', 'must not be lost');
drop table dropped;
alter type pair add attribute y int;
alter table shelf.moved rename to renamed;
\session a
commit;
insert into widened values (2, 'b', 'after');
-- The table's rows come after the event that replaces the first.
begin;
alter type grade add value 'c';
savepoint s;
alter table widened add lost int;
insert into widened values (3);
rollback to s;
insert into journal values (2);
\session b
alter table widened drop note;
\session a
insert into widened values (3, 'b');
commit;
-- Renaming a root does not keep others from adding a leaf further down.
create table root (id int primary key) partition by range (id);
create table branch partition of root for values from (0) to (10) partition by range (id);
begin;
alter table root rename to trunk;
insert into journal values (3);
\session b
create table leaf partition of branch for values from (1) to (2);
\session a
commit;
-- A table that is not committed when its composite changes has changed all the same.
create type point3 as (x int);
\session b
begin;
create table plotted (id int primary key, at point3);
\session a
begin;
alter type point3 add attribute y int;
insert into journal values (4);
\session b
commit;
\session a
commit;
-- CREATE TABLE locks a composite only for a moment. These two are held up after that, by their names.
create type grown as (x int);
create type shrunk as (x int, y int);
\session c
begin;
create type late_grown as enum ();
create type late_shrunk as enum ();
\session b
\blocks
create table late_grown (id int primary key, value grown);
\session d
\blocks
create table late_shrunk (id int primary key, value shrunk);
\session a
begin;
alter type grown add attribute y int;
alter type shrunk drop attribute x;
insert into journal values (5);
\session c
rollback;
\session b
insert into late_grown select 1;
\session d
insert into late_shrunk select 1;
\session a
commit;
insert into late_grown values (2, '(1,2)');
insert into late_shrunk values (2, '(2)');
